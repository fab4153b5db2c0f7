apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring
  namespace: kube-system
