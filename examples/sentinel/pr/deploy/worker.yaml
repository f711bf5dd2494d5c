apiVersion: batch/v1
kind: CronJob
metadata:
  name: worker
spec:
  schedule: "15 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: worker
              image: registry.example/shop/worker:latest
              securityContext:
                runAsNonRoot: true
