# Swaps the csi-attacher container of your Deployment for Mooring, and grants Mooring's roles to the
# Deployment's service account. The container keeps its name, arguments and mounts. Your overlay:
#
#   resources:
#     - ../your-driver
#   components:
#     - ../mooring/deploy/swap
#     - ../mooring/deploy/swap/detach-fences   # or force-detach, or neither
#     - ../mooring/deploy/swap/failover        # optional
#   images:
#     - {name: mooring, newName: registry.example/mooring, newTag: dev}
#
# The resources must have exactly one Deployment, which names its namespace and serviceAccountName.
# Do not set "namespace:" in this overlay: one Role belongs in kube-node-lease.
# It needs kubectl 1.34 or kustomize 5.7. To roll back, apply your-driver again.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - roles
components:
  - bind
# Not a patch, which would add the container to a Deployment that lacks it. This fails instead.
replacements:
  - sourceValue: mooring
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.[name=csi-attacher].image"]
  # Some manifests name the program, and some of those put its flags after it.
  - sourceValue: /mooring
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.[name=csi-attacher].command.0"]
        options: {create: true}
