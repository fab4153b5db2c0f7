# Points Mooring's bindings at the Deployment's account. Each is renamed ROLE:NAMESPACE:ACCOUNT,
# so that swapping a second driver does not take the roles from the first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - source: {kind: Deployment, fieldPath: metadata.namespace}
    targets:
      - select: {kind: Role, name: mooring-leader-election}
        fieldPaths: [metadata.namespace]
      - select: {kind: RoleBinding, name: mooring-leader-election}
        fieldPaths: [metadata.namespace]
      - select: {labelSelector: app.kubernetes.io/name=mooring}
        reject: [{kind: Role}, {kind: ClusterRole}]
        fieldPaths: [subjects.0.namespace]
      - select: {labelSelector: app.kubernetes.io/name=mooring}
        reject: [{kind: Role}, {kind: ClusterRole}]
        fieldPaths: [metadata.name]
        options: {delimiter: ":", index: 1}
  - source: {kind: Deployment, fieldPath: spec.template.spec.serviceAccountName}
    targets:
      - select: {labelSelector: app.kubernetes.io/name=mooring}
        reject: [{kind: Role}, {kind: ClusterRole}]
        fieldPaths: [subjects.0.name]
      - select: {labelSelector: app.kubernetes.io/name=mooring}
        reject: [{kind: Role}, {kind: ClusterRole}]
        fieldPaths: [metadata.name]
        options: {delimiter: ":", index: 2}
