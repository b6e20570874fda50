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
    app.kubernetes.io/version: "0.1.0"
---
# Source: tidewire/templates/metrics.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewire-operator-metrics-reader
  labels:
    app.kubernetes.io/name: tidewire-operator
    app.kubernetes.io/instance: "tidewire"
    app.kubernetes.io/version: "0.1.0"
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
    app.kubernetes.io/version: 0.1.0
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
    app.kubernetes.io/version: 0.1.0
  name: tidewire-operator
rules:
  - apiGroups:
    - ""
    resources:
    - configmaps
    - services
    verbs:
    - create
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
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - create
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - tidewire.dev
    resources:
    - realtimeclusters
    verbs:
    - list
    - watch
  - apiGroups:
    - tidewire.dev
    resources:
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
    app.kubernetes.io/version: 0.1.0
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
    app.kubernetes.io/version: 0.1.0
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
    app.kubernetes.io/version: 0.1.0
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
    app.kubernetes.io/version: 0.1.0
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
    app.kubernetes.io/version: "0.1.0"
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
    app.kubernetes.io/version: "0.1.0"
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
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: tidewire-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "localhost/tidewire:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/tidewire-operator]
          args:
            - --lease=tidewire-operator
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
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
