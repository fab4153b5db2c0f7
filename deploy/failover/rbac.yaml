# Only for --failover, which deletes pods and taints their node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-failover
rules:
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-failover
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-failover}
subjects:
  - {kind: ServiceAccount, name: mooring, namespace: kube-system}
