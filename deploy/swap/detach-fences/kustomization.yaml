# Adds --detach-fences: only for a driver whose detach cuts off a running machine. List it after deploy/swap.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - sourceValue: --detach-fences
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.[name=csi-attacher].args.[=--detach-fences]"]
        options: {create: true}
