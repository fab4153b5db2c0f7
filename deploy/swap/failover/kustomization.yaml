# Adds --failover, and the role that it needs. List it after deploy/swap.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - roles
components:
  - ../bind
replacements:
  - sourceValue: --failover
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.[name=csi-attacher].args.[=--failover]"]
        options: {create: true}
