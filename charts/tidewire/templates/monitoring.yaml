{{- define "tidewire.monitoringMetadata" -}}
name: {{ .Release.Name }}-relays
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "tidewire.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "tidewire.monitoringMetadata" . | nindent 2 }}
spec:
  {{- with .Values.watchNamespaces }}
  namespaceSelector: {matchNames: {{ toJson . }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: tidewire
      app.kubernetes.io/component: relay
  podMetricsEndpoints:
    - port: admin
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_tidewire_dev_cluster], targetLabel: realtimecluster}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
{{- if not .Values.metrics.enabled }}{{ fail "monitoring.serviceMonitor needs metrics.enabled" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- set (include "tidewire.monitoringMetadata" . | fromYaml) "name" (include "tidewire.name" .) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tidewire.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The operator signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      # The label namespace must stay the RealtimeCluster's, and not become the operator's.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tidewire.monitoringMetadata" . | nindent 2 }}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- if .Values.monitoring.serviceMonitor }}
{{- $groups = concat $groups (.Files.Get "files/operator-alerts.yaml" | fromYaml).groups }}
{{- end }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tidewire.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  tidewire.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
