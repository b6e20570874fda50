# The operator's image, which is also the relays' unless a RealtimeCluster names another.
image:
  repository: localhost/tidewire
  # Empty means the chart's appVersion.
  tag: ""
  # Pins the image, as sha256:...
  digest: ""
  pullPolicy: IfNotPresent
# For the operator's pod, as [{name: ...}]. Relays use their RealtimeCluster's spec.imagePullSecrets.
imagePullSecrets: []

crd:
  # The CRD is upgraded with the chart, and stays when the chart is uninstalled.
  install: true

admissionPolicy:
  # Lets only those who may create Deployments in a namespace set a spec there. Without it, the right to
  # create RealtimeClusters gives access to every Secret and ServiceAccount in their namespace.
  enabled: true

aggregateRoles:
  # Adds RealtimeClusters to Kubernetes' own roles admin, edit and view.
  enabled: true

# How many RealtimeClusters are rolled out at a time after the operator is upgraded.
concurrentUpgrades: 3

# Namespaces to watch, with a Role in each. Empty means all, with a ClusterRole.
watchNamespaces: []

# One works at a time; the others wait for its lease. More than one also gets a disruption budget.
replicas: 1

metrics:
  # Serves the operator's own metrics over TLS, to holders of the ClusterRole <release>-operator-metrics-reader.
  enabled: true

# Monitoring of the operator, and of every RealtimeCluster that this release watches. See docs/observability.md.
monitoring:
  # These three need the Prometheus Operator's CRDs. Its Prometheus may select them by labels.
  # The PodMonitor scrapes the relays. The ServiceMonitor scrapes the operator, and adds its alerts to the others.
  podMonitor: false
  serviceMonitor: false
  alerts: false
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccount:
  annotations: {}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
