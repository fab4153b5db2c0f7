# For --leader-election, in the pod's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-leader-election
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-leader-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-leader-election}
subjects:
  - {kind: ServiceAccount, name: mooring, namespace: kube-system}
