# The operator's image, which is also the relays' unless a RealtimeCluster names another.
image:
  repository: localhost/tidewire
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator's pod, as [{name: ...}]. Relays use their RealtimeCluster's spec.imagePullSecrets.
imagePullSecrets: []

crd:
  # The CRD is upgraded with the chart, and stays when the chart is uninstalled.
  install: true

# Namespaces to watch, with a Role in each. Empty means all, with a ClusterRole.
watchNamespaces: []

# One works at a time; the others wait for its lease.
replicas: 1

metrics:
  # Serves the operator's own metrics over TLS, to holders of the ClusterRole <release>-operator-metrics-reader.
  enabled: true

# The relays' monitoring, for every RealtimeCluster that this release watches. See docs/observability.md.
monitoring:
  # These two need the Prometheus Operator's CRDs. Its Prometheus may select them by labels.
  podMonitor: false
  alerts: false
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
