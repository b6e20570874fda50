{{- if .Values.admissionPolicy.enabled }}
{{- /* A spec chooses the pods' image, Secrets and ServiceAccount, so it gives all that a Deployment would. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "tidewire.name" . }}
  labels: {{- include "tidewire.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    resourceRules:
      - {apiGroups: [tidewire.dev], apiVersions: ["*"], resources: [realtimeclusters], operations: [CREATE, UPDATE]}
  variables:
    - {name: spec, expression: dyn(object.spec)}
    - {name: old, expression: dyn(oldObject.spec)}
    - name: atMostScales
      expression: >-
        request.operation == 'UPDATE'
        && variables.spec.all(field, field == 'replicas' || field in variables.old && variables.spec[field] == variables.old[field])
        && variables.old.all(field, field == 'replicas' || field in variables.spec)
  validations:
    - expression: >-
        variables.atMostScales
        || authorizer.group('apps').resource('deployments').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: >-
        a RealtimeCluster's pods can use any Secret and ServiceAccount in their namespace, so setting
        anything but spec.replicas takes the right to create Deployments there
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "tidewire.name" . }}
  labels: {{- include "tidewire.labels" . | nindent 4 }}
spec:
  policyName: {{ include "tidewire.name" . }}
  validationActions: [Deny]
{{- end }}
{{- if .Values.aggregateRoles.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidewire.name" . }}-view
  labels:
    {{- include "tidewire.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters], verbs: [get, list, watch]}
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters/status, realtimeclusters/scale], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidewire.name" . }}-edit
  labels:
    {{- include "tidewire.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters/scale], verbs: [get, update, patch]}
{{- end }}
