# The role of deploy/failover, labelled so that ../../bind can find it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../failover
labels:
  - pairs: {app.kubernetes.io/name: mooring}
