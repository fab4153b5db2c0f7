# A driver's controller as a user has it before the swap. Its csi-attacher is a stand-in that does nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: storage
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: disk-controller
  namespace: storage
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disk-controller
  namespace: storage
spec:
  replicas: 2
  selector:
    matchLabels: {app: disk-controller}
  template:
    metadata:
      labels: {app: disk-controller}
    spec:
      serviceAccountName: disk-controller
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: disk-controller}
      containers:
        - name: driver
          image: registry.example/csi-driver:dev
          args: ["--endpoint=unix:///csi/csi.sock"]
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-attacher
          image: registry.example/idle:dev
          args: ["--csi-address=$(ADDRESS)", "--leader-election=true", "--timeout=60s", "--v=2"]
          env:
            - {name: ADDRESS, value: /csi/csi.sock}
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: socket, emptyDir: {}}
