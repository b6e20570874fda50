# Scales the RealtimeCluster, not its Deployment. Leave spec.replicas out of the RealtimeCluster's manifest.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: tidewire.dev/v1alpha1, kind: RealtimeCluster, name: chat}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 500m}
  behavior:
    # Removing a relay makes its clients reconnect, so do it seldom, and one at a time.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
