# The roles of deploy/rbac without its account, labelled so that ../bind can find them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../rbac
labels:
  - pairs: {app.kubernetes.io/name: mooring}
patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: ServiceAccount
      metadata: {name: mooring, namespace: kube-system}
