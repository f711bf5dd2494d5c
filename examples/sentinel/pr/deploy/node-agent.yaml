apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-agent
spec:
  selector:
    matchLabels: { app: node-agent }
  template:
    metadata:
      labels: { app: node-agent }
    spec:
      containers:
        - name: agent
          image: registry.example/ops/node-agent:2.3.0
          securityContext:
            privileged: true
          volumeMounts:
            - { name: root, mountPath: /host }
      volumes:
        - name: root
          hostPath:
            path: /
