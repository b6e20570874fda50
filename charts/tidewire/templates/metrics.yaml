{{- define "tidewire.reviewRules" }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- if .Values.metrics.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tidewire.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tidewire.labels" . | nindent 4 }}
spec:
  selector: {{- include "tidewire.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidewire.name" . }}-metrics-reader
  labels: {{- include "tidewire.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- include "tidewire.grant" (dict "root" . "suffix" "-metrics-auth" "rules" (include "tidewire.reviewRules" . | fromYamlArray)) }}
{{- end }}
