apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../rbac
  - controller.yaml
  # - ../failover   with --failover
  # - ../secrets    if your PVs have a controllerPublishSecretRef
images:
  - {name: mooring, newName: registry.example/mooring, newTag: dev}
  - {name: csi-driver, newName: registry.example/csi-driver, newTag: dev}
