apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tidewire.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tidewire.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- $rules := (.Files.Get "files/role.yaml" | fromYaml).rules }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "tidewire.grant" (dict "root" $ "suffix" "" "namespace" . "rules" $rules) }}
{{- end }}

{{- /* In its own namespace the operator holds a lease, and reads its pod to learn its image. */}}
{{- define "tidewire.ownRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "tidewire.name" . }}], verbs: [get, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- end }}
{{- include "tidewire.grant" (dict "root" . "suffix" "-self" "namespace" .Release.Namespace "rules" (include "tidewire.ownRules" . | fromYamlArray)) }}
