# Bind these to the people and programs that run the commands.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-explain
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, csidrivers], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-drain
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
