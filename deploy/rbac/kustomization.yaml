# What the sidecar needs. Do not set "namespace:" over this: one Role belongs in kube-node-lease.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - attacher.yaml
  - node-leases.yaml
  - leader-election.yaml
