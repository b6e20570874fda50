{{- define "tidewire.name" -}}
{{ .Release.Name | trunc 46 | trimSuffix "-" }}-operator
{{- end }}

{{- define "tidewire.selector" -}}
app.kubernetes.io/name: tidewire-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidewire.labels" -}}
{{ include "tidewire.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* A role and its binding to the operator. Takes root, suffix, rules, and a namespace unless it is cluster-wide. */}}
{{- define "tidewire.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := print (include "tidewire.name" .root) .suffix }}
{{- $metadata := dict "name" $name "labels" (include "tidewire.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tidewire.name" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
