# Scales the RealtimeCluster on its connections, with KEDA. Leave spec.replicas out of the RealtimeCluster's manifest.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: tidewire.dev/v1alpha1, kind: RealtimeCluster, name: chat}
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: sum(tidewire_connections{namespace="default", realtimecluster="chat"})
        # Connections per relay.
        threshold: "10000"
        # An empty answer means that the relays are not being scraped, not that they are idle.
        ignoreNullValues: "false"
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Removing a relay makes its clients reconnect, so do it seldom, and one at a time.
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
