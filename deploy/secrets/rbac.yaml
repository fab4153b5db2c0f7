# Only for PVs with a controllerPublishSecretRef. Put it in the secrets' namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-secrets
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-secrets
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-secrets}
subjects:
  - {kind: ServiceAccount, name: mooring, namespace: kube-system}
