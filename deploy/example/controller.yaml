apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: {app: csi-controller}
  template:
    metadata:
      labels: {app: csi-controller}
    spec:
      serviceAccountName: mooring
      priorityClassName: system-cluster-critical
      # A lost node must not take both replicas with it.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: csi-controller}
      containers:
        - name: mooring
          image: mooring
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --http-endpoint=:8080
            # Choose one: see docs/replacing-external-attacher.md.
            # - --detach-fences
            # - --force-detach-after=6m
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-driver
          image: csi-driver
          args: ["--endpoint=unix:///csi/csi.sock"]
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: socket, emptyDir: {}}
