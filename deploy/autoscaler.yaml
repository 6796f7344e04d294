# Workers use their CPUs only while trainers want batches. It needs the cluster's metrics server.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: shardline-worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: shardline-worker
  minReplicas: 1
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    scaleDown:
      # Outlasts a pause for evaluation or a checkpoint.
      stabilizationWindowSeconds: 600
