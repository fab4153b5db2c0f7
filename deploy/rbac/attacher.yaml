apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [list, watch]}
  # get and patch are only for releasing the finalizers that external-attacher left.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
  # patch is for the taint that keeps pods off a node with a dead mount.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, csidrivers, storageclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [update, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring}
subjects:
  - {kind: ServiceAccount, name: mooring, namespace: kube-system}
