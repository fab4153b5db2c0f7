# A node's Lease is read before any volume is taken from it by force.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-node-leases
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-node-leases
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring-node-leases}
subjects:
  - {kind: ServiceAccount, name: mooring, namespace: kube-system}
