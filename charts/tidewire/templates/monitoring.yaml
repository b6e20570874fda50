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
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tidewire.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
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
