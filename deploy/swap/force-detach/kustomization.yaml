# Adds Kubernetes' own six-minute forced detach, with its risk of two writers. List it after deploy/swap.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - sourceValue: --force-detach-after=6m
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.[name=csi-attacher].args.[=--force-detach-after=6m]"]
        options: {create: true}
