# Generated from charts/tidewire by hack/generate.sh. Do not edit.
---
# Source: tidewire/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidewire-operator
  namespace: "tidewire-system"
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
---
# Source: tidewire/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewire-operator-view
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters], verbs: [get, list, watch]}
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters/status, realtimeclusters/scale], verbs: [get]}
---
# Source: tidewire/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewire-operator-edit
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}
  - {apiGroups: [tidewire.dev], resources: [realtimeclusters/scale], verbs: [get, update, patch]}

---
# Source: tidewire/templates/metrics.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewire-operator-metrics-reader
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
# Source: tidewire/templates/metrics.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: tidewire
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/version: 0.2.0
  name: tidewire-operator-metrics-auth
rules:
  - apiGroups:
    - authentication.k8s.io
    resources:
    - tokenreviews
    verbs:
    - create
  - apiGroups:
    - authorization.k8s.io
    resources:
    - subjectaccessreviews
    verbs:
    - create
---
# Source: tidewire/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: tidewire
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/version: 0.2.0
  name: tidewire-operator
rules:
  - apiGroups:
    - ""
    resources:
    - configmaps
    - services
    verbs:
    - create
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - patch
    - watch
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - create
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - create
    - delete
    - get
    - list
    - watch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  - apiGroups:
    - networking.k8s.io
    resources:
    - networkpolicies
    verbs:
    - create
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - create
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - tidewire.dev
    resources:
    - realtimeclusters
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - tidewire.dev
    resources:
    - realtimeclusters/finalizers
    - realtimeclusters/status
    verbs:
    - update
---
# Source: tidewire/templates/metrics.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: tidewire
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/version: 0.2.0
  name: tidewire-operator-metrics-auth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidewire-operator-metrics-auth}
subjects:
  - {kind: ServiceAccount, name: tidewire-operator, namespace: "tidewire-system"}

---
# Source: tidewire/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: tidewire
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/version: 0.2.0
  name: tidewire-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidewire-operator}
subjects:
  - {kind: ServiceAccount, name: tidewire-operator, namespace: "tidewire-system"}
---
# Source: tidewire/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: tidewire
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/version: 0.2.0
  name: tidewire-operator-self
  namespace: tidewire-system
rules:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - tidewire-operator
    resources:
    - leases
    verbs:
    - get
    - update
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
---
# Source: tidewire/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: tidewire
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/version: 0.2.0
  name: tidewire-operator-self
  namespace: tidewire-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tidewire-operator-self}
subjects:
  - {kind: ServiceAccount, name: tidewire-operator, namespace: "tidewire-system"}

---
# Source: tidewire/templates/metrics.yaml
apiVersion: v1
kind: Service
metadata:
  name: tidewire-operator-metrics
  namespace: "tidewire-system"
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
---
# Source: tidewire/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidewire-operator
  namespace: "tidewire-system"
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidewire-operator
      app.kubernetes.io/instance: "tidewire"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: tidewire
        app.kubernetes.io/name: tidewire-operator
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: tidewire-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "localhost/tidewire:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [/tidewire-operator]
          args:
            - --lease=tidewire-operator
            - --concurrent-upgrades=3
            - --health-listen=:8081
            - --metrics-listen=:8443
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError

---
# Source: tidewire/templates/access.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidewire-operator
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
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
# Source: tidewire/templates/access.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidewire-operator
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: tidewire-operator
  validationActions: [Deny]
