# Scales the RealtimeCluster, not its Deployment. Leave spec.replicas out of the RealtimeCluster's manifest.
# It needs the relays' metric in the custom metrics API. With prometheus-adapter, this rule puts it there:
#
#   - seriesQuery: tidewire_connections{namespace!="",pod!=""}
#     resources: {template: <<.Resource>>}
#     metricsQuery: sum by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: tidewire.dev/v1alpha1, kind: RealtimeCluster, name: chat}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: tidewire_connections}
        target: {type: AverageValue, averageValue: "10000"}
  behavior:
    # Removing a relay makes its clients reconnect, so do it seldom, and one at a time.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
