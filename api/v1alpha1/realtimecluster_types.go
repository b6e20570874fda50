package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// RealtimeCluster runs relays that deliver the rows of a PostgreSQL or MySQL table to browsers, over WebSocket and SSE.
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:resource:shortName=rtc
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Delivering,type=integer,JSONPath=`.status.deliveringReplicas`
// +kubebuilder:printcolumn:name=Connections,type=integer,JSONPath=`.status.connections`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="the name must suit a Service: at most 63 lower-case letters, digits and hyphens, starting with a letter"
type RealtimeCluster struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// What to run.
	Spec RealtimeClusterSpec `json:"spec"`
	// What the operator and the relays observed.
	// +kubebuilder:default={}
	// +optional
	Status RealtimeClusterStatus `json:"status,omitzero"`
}

// RealtimeClusterList is a list of RealtimeClusters.
// +kubebuilder:object:root=true
type RealtimeClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []RealtimeCluster `json:"items"`
}

// RealtimeClusterSpec is the relays' settings, and how to run them.
type RealtimeClusterSpec struct {
	// How many relays to run. Leave it out when an autoscaler sets it. Default: 2.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Replicas *int32 `json:"replicas,omitempty"`
	// Stop the operator from changing anything, even the number of relays. Status is still reported. Default: false.
	Paused bool `json:"paused,omitempty"`

	// The database that holds the messages.
	Database Database `json:"database"`
	// Latency and history against load on the database. Changes reach running relays.
	// +kubebuilder:default={}
	// +optional
	Tuning Tuning `json:"tuning,omitzero"`
	// How a relay shuts down.
	// +kubebuilder:default={}
	// +optional
	Drain Drain `json:"drain,omitzero"`
	// Who may read and publish. With nothing set, nobody may. Changes reach running relays.
	// +optional
	Auth Auth `json:"auth,omitzero"`
	// How relays reach the app.
	// +optional
	App App `json:"app,omitzero"`
	// Set, even to {}, when a Rails app owns the messages table: a missing table is then an error.
	Rails *Rails `json:"rails,omitempty"`
	// Bounds on what clients and publishers can make one relay hold or do. Changes reach running relays.
	// +kubebuilder:default={}
	// +optional
	Limits Limits `json:"limits,omitzero"`
	// The read-only page on each relay's admin port.
	// +optional
	Console Console `json:"console,omitzero"`
	// What the app is told about who is there. Changes reach running relays.
	Watch *Watch `json:"watch,omitempty"`

	// The image of the relays and the migration. Default: the operator's own.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^\S*$`
	Image string `json:"image,omitempty"`
	// When to pull the image. Default: as Kubernetes chooses.
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// Secrets in this namespace with which to pull images.
	// +kubebuilder:validation:MaxItems=32
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// Resources of a relay and of the migration. Go's memory limit is set to 75% of the memory limit.
	// Default: requests of 50m CPU and 128Mi, and a limit of 1Gi, which holds the default limits.connections.
	// +kubebuilder:default={requests: {cpu: "50m", memory: "128Mi"}, limits: {memory: "1Gi"}}
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Additions to the pods of the relays and the migration. A change replaces the relays.
	// +optional
	Pod Pod `json:"pod,omitzero"`
	// The Service in front of the relays, which has the RealtimeCluster's name and port 80.
	// +kubebuilder:default={}
	// +optional
	Service Service `json:"service,omitzero"`
	// How many relays are replaced at a time.
	// +optional
	Rollout Rollout `json:"rollout,omitzero"`
	// How many relays may be evicted at a time, as when a node is drained. Default: one.
	// +optional
	DisruptionBudget DisruptionBudget `json:"disruptionBudget,omitzero"`
	// Set, even to {}, to close the relays' admin port to all but the operator and the peers named here.
	NetworkPolicy *NetworkPolicy `json:"networkPolicy,omitempty"`
}

// Rollout is the rolling update strategy of the relays' Deployment.
// +kubebuilder:validation:XValidation:rule="!has(self.maxSurge) || !(string(self.maxSurge) in ['0', '0%']) || has(self.maxUnavailable) && !(string(self.maxUnavailable) in ['0', '0%'])",message="with a maxSurge of 0, maxUnavailable must be at least 1"
type Rollout struct {
	// How many extra pods a rollout may start, as a number or a percentage. With fewer than all, a client may
	// have to reconnect more than once. Default: 100%.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number up to 1000, or a percentage such as 25%"
	MaxSurge *intstr.IntOrString `json:"maxSurge,omitempty"`
	// How many relays a rollout may stop before their replacements are ready, as a number or a percentage. Default: 0.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number up to 1000, or a percentage such as 25%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
}

// DisruptionBudget is the limit in the relays' PodDisruptionBudget.
// +kubebuilder:validation:XValidation:rule="!has(self.minAvailable) || !has(self.maxUnavailable)",message="set minAvailable or maxUnavailable, not both"
type DisruptionBudget struct {
	// How many relays an eviction may leave unavailable, as a number or a percentage. With 0, a node's drain waits
	// until you move its relays with a rollout. Default: 1.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number up to 1000, or a percentage such as 25%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// How many relays must stay available, as a number or a percentage. It replaces maxUnavailable.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number up to 1000, or a percentage such as 25%"
	MinAvailable *intstr.IntOrString `json:"minAvailable,omitempty"`
}

// NetworkPolicy says who may reach the admin port. The public port stays open to all.
type NetworkPolicy struct {
	// Peers other than the operator, such as Prometheus, that may reach port 9090. Default: none.
	// +kubebuilder:validation:MaxItems=32
	AdminFrom []networkingv1.NetworkPolicyPeer `json:"adminFrom,omitempty"`
}

// Metadata is added to an object that the operator makes.
type Metadata struct {
	// Labels to add. The operator's own take precedence.
	// +kubebuilder:validation:MaxProperties=64
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations to add. The operator's own take precedence.
	// +kubebuilder:validation:MaxProperties=64
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Pod is added to the pods that the operator makes.
type Pod struct {
	Metadata `json:",inline"`

	// Labels that a node must have.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Scheduling affinity. The migration takes only the node affinity.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Node taints to tolerate.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// How relays are spread. A constraint with no labelSelector gets the relays' own.
	// Default: over zones and nodes, where possible.
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
	// The pods' PriorityClass.
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// The pods' ServiceAccount. Its token is never mounted. Default: the namespace's default.
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// Fields to set over the pod's own security context, which is non-root with the default seccomp profile.
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	// Fields to set over the security context of the relay and the migration, which has a read-only root,
	// no capabilities and no privilege escalation.
	ContainerSecurityContext *corev1.SecurityContext `json:"containerSecurityContext,omitempty"`
	// Environment variables of the relay and the migration. One replaces the operator's of the same name.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Env []corev1.EnvVar `json:"env,omitempty"`
	// Where the relay and the migration mount extraVolumes.
	// +listType=map
	// +listMapKey=mountPath
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(m, m.mountPath != '/etc/tidewire')",message="the path /etc/tidewire is taken"
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`
	// Containers such as a database proxy. They run as native sidecars, so they start before the relay and
	// outlive its drain. One with no securityContext gets the relay's.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(c, c.name != 'relay' && c.name != 'migrate')",message="the names relay and migrate are taken"
	ExtraContainers []corev1.Container `json:"extraContainers,omitempty"`
	// Volumes for volumeMounts and for the extra containers.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(v, v.name != 'tidewire')",message="the name tidewire is taken"
	ExtraVolumes []corev1.Volume `json:"extraVolumes,omitempty"`
}

// Service shapes the Service in front of the relays.
// +kubebuilder:validation:XValidation:rule="!(has(self.loadBalancerClass) || has(self.loadBalancerSourceRanges)) || self.type == 'LoadBalancer'",message="loadBalancerClass and loadBalancerSourceRanges need type LoadBalancer"
// +kubebuilder:validation:XValidation:rule="self.type != 'LoadBalancer' || oldSelf.type != 'LoadBalancer' || (has(self.loadBalancerClass) ? has(oldSelf.loadBalancerClass) && self.loadBalancerClass == oldSelf.loadBalancerClass : !has(oldSelf.loadBalancerClass))",message="a load balancer's class cannot be changed: set type to ClusterIP first"
type Service struct {
	Metadata `json:",inline"`

	// How the Service is exposed. Default: ClusterIP.
	// +kubebuilder:default=ClusterIP
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	Type corev1.ServiceType `json:"type,omitempty"`
	// Which implementation provides the load balancer. Default: the cluster's own.
	// +kubebuilder:validation:MaxLength=317
	LoadBalancerClass *string `json:"loadBalancerClass,omitempty"`
	// The CIDR ranges, such as 10.0.0.0/8, from which the load balancer accepts clients. Default: all.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=64
	LoadBalancerSourceRanges []string `json:"loadBalancerSourceRanges,omitempty"`
}

// RealtimeClusterStatus is what the operator and the relays observed.
type RealtimeClusterStatus struct {
	// The generation that this status describes. Default: -1, until the operator has seen the object.
	// +default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Ready, DatabaseReady, SchemaReady, Delivering and ConfigCurrent; and, while they are true, Reconciling,
	// Stalled, Paused, UpgradePending, Upgrading, PublisherOpen, RowsUndeliverable, ConsumerLagging, InitializerMissing and UpkeepFailing.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Relay pods that exist and are not shutting down.
	// +optional
	Replicas int32 `json:"replicas"`
	// Those of them that are in the Service and report that they follow the log.
	// +optional
	DeliveringReplicas int32 `json:"deliveringReplicas"`
	// Open connections over all relays, refreshed at most every 15 seconds.
	// +optional
	Connections int64 `json:"connections"`
	// The label selector of the relay pods, for autoscalers.
	Selector string `json:"selector,omitempty"`
	// A digest of the image and database settings with which the migration last succeeded.
	Migrated string `json:"migrated,omitempty"`
}
