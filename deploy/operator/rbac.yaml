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
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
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
  # Only for --dry-run.
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-status
rules:
  - {apiGroups: [""], resources: [pods, nodes, persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes, csidrivers, storageclasses], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-check
rules:
  - {apiGroups: [""], resources: [pods, nodes, persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes, csidrivers, storageclasses], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list]}
  # A question to the authorizer about the attacher's account. It stores nothing.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
# Whoever has this can give a volume two writers, and delete any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-mark-down
rules:
  - {apiGroups: [""], resources: [pods, nodes, persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes, csidrivers, storageclasses], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # For a Node that is gone.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [patch]}
