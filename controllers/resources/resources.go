// Package resources builds the children of a RealtimeCluster. Its functions are pure.
package resources

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

const (
	OperatorName = "tidewire-operator"

	ClusterLabel   = "tidewire.dev/cluster"
	ComponentLabel = "app.kubernetes.io/component"
	nameLabel      = "app.kubernetes.io/name"
	ManagedByLabel = "app.kubernetes.io/managed-by"

	// Each of these names both a component and its container.
	Relay   = "relay"
	Migrate = "migrate"

	httpPortName  = "http"
	AdminPortName = "admin"

	leastMemory = 16 << 20
)

// Children are the objects that a spec asks for, apart from the migration's Jobs.
type Children struct {
	// Config is the spec as a relay reads it.
	Config        config.Config
	ConfigMap     *corev1.ConfigMap
	Service       *corev1.Service
	Budget        *policyv1.PodDisruptionBudget
	Deployment    *appsv1.Deployment
	NetworkPolicy *networkingv1.NetworkPolicy
}

// Build returns the children of a cluster that now has these relay pods. Any error is a fault in the spec.
// The NetworkPolicy is built even if the spec asks for none, so that it can be looked for and deleted.
func Build(cluster *v1alpha1.RealtimeCluster, pods []corev1.Pod, operatorNamespace string) (Children, error) {
	file, parsed, err := RenderConfig(cluster.Spec)
	if err != nil {
		return Children{}, fmt.Errorf("%w; correct the spec", err)
	}
	// Kubernetes accepts 512m as a typo for 512Mi, and then cannot start the pod.
	if limit := cluster.Spec.Resources.Limits.Memory(); !limit.IsZero() && limit.Value() < leastMemory {
		return Children{}, fmt.Errorf(
			"resources.limits.memory is %s, less than the %dMi that a pod needs to start; mebibytes are written Mi", limit, leastMemory>>20)
	}
	if fitted := fitDrain(cluster.Spec, parsed.Drain.Window.Duration, pods); fitted.Drain != cluster.Spec.Drain {
		file, _, err = RenderConfig(fitted)
	}
	return Children{
		Config:        parsed,
		ConfigMap:     buildConfigMap(cluster, file),
		Service:       buildService(cluster),
		Budget:        buildBudget(cluster),
		Deployment:    buildDeployment(cluster, parsed.Drain),
		NetworkPolicy: buildNetworkPolicy(cluster, operatorNamespace),
	}, err
}

func Selector(cluster *v1alpha1.RealtimeCluster, component string) map[string]string {
	return map[string]string{ClusterLabel: cluster.Name, ComponentLabel: component}
}

// childLabels has no app.kubernetes.io/instance and nothing from the RealtimeCluster's own metadata:
// Argo CD would take a child with its tracking label for a stray, and prune it.
func childLabels(cluster *v1alpha1.RealtimeCluster, component string) map[string]string {
	return labels.Merge(Selector(cluster, component), map[string]string{
		nameLabel:      "tidewire",
		ManagedByLabel: OperatorName,
	})
}

func childMeta(cluster *v1alpha1.RealtimeCluster, component string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:       cluster.Namespace,
		Name:            cluster.Name,
		Labels:          childLabels(cluster, component),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(cluster, v1alpha1.Kind)},
	}
}

func buildService(cluster *v1alpha1.RealtimeCluster) *corev1.Service {
	meta := childMeta(cluster, Relay)
	meta.Labels = labels.Merge(cluster.Spec.Service.Labels, meta.Labels)
	meta.Annotations = cluster.Spec.Service.Annotations
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: meta,
		Spec: corev1.ServiceSpec{
			Type:                     cluster.Spec.Service.Type,
			LoadBalancerClass:        cluster.Spec.Service.LoadBalancerClass,
			LoadBalancerSourceRanges: cluster.Spec.Service.LoadBalancerSourceRanges,
			Selector:                 Selector(cluster, Relay),
			Ports:                    []corev1.ServicePort{{Name: httpPortName, Port: 80, TargetPort: intstr.FromString(httpPortName)}},
		},
	}
}

// buildBudget allows one eviction by default, so that even a single relay does not block a node's drain.
func buildBudget(cluster *v1alpha1.RealtimeCluster) *policyv1.PodDisruptionBudget {
	budget := cluster.Spec.DisruptionBudget
	if budget.MinAvailable == nil && budget.MaxUnavailable == nil {
		budget.MaxUnavailable = new(intstr.FromInt32(1))
	}
	return &policyv1.PodDisruptionBudget{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
		ObjectMeta: childMeta(cluster, Relay),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:                   &metav1.LabelSelector{MatchLabels: Selector(cluster, Relay)},
			MinAvailable:               budget.MinAvailable,
			MaxUnavailable:             budget.MaxUnavailable,
			UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		},
	}
}

func buildNetworkPolicy(cluster *v1alpha1.RealtimeCluster, operatorNamespace string) *networkingv1.NetworkPolicy {
	peers := []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: operatorNamespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: OperatorName}},
	}}
	if policy := cluster.Spec.NetworkPolicy; policy != nil {
		peers = append(peers, policy.AdminFrom...)
	}
	// Ports are given by number, because not every network plugin resolves their names.
	port := func(number int32) []networkingv1.NetworkPolicyPort {
		return []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(number))}}
	}
	return &networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"},
		ObjectMeta: childMeta(cluster, Relay),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: Selector(cluster, Relay)},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress:     []networkingv1.NetworkPolicyIngressRule{{Ports: port(httpPort)}, {Ports: port(adminPort), From: peers}},
		},
	}
}

// Digest returns a short hash of plain API values, which always marshal.
func Digest(values ...any) string {
	encoded, err := json.Marshal(values)
	if err != nil {
		panic(err)
	}
	return config.Digest(encoded)
}
