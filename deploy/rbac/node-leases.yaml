# A node is lost only once its Lease has been seen not to change.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-node-leases
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-node-leases
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-node-leases}
subjects:
  - {kind: ServiceAccount, name: mooring, namespace: kube-system}
