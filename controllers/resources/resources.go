// Package resources builds the children of a RealtimeCluster. Its functions are pure.
package resources

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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
	Config     config.Config
	ConfigMap  *corev1.ConfigMap
	Service    *corev1.Service
	Budget     *policyv1.PodDisruptionBudget
	Deployment *appsv1.Deployment
}

// Build returns the children of a cluster that now has these relay pods. Any error is a fault in the spec.
func Build(cluster *v1alpha1.RealtimeCluster, pods []corev1.Pod) (Children, error) {
	_, parsed, err := RenderConfig(cluster.Spec)
	if err != nil {
		return Children{}, fmt.Errorf("%w; correct the spec", err)
	}
	// Kubernetes accepts 512m as a typo for 512Mi, and then cannot start the pod.
	if limit := cluster.Spec.Resources.Limits.Memory(); !limit.IsZero() && limit.Value() < leastMemory {
		return Children{}, fmt.Errorf(
			"resources.limits.memory is %s, less than the %dMi that a pod needs to start; mebibytes are written Mi", limit, leastMemory>>20)
	}
	window := parsed.Drain.Window.Duration
	file, _, err := RenderConfig(fitDrain(cluster.Spec, window, pods))
	return Children{parsed, buildConfigMap(cluster, file), buildService(cluster), buildBudget(cluster), buildDeployment(cluster, window)}, err
}

func Selector(cluster *v1alpha1.RealtimeCluster, component string) map[string]string {
	return map[string]string{ClusterLabel: cluster.Name, ComponentLabel: component}
}

// childLabels has no app.kubernetes.io/instance and nothing from the RealtimeCluster's own metadata:
// Argo CD would take a child with its tracking label for a stray, and prune it.
func childLabels(cluster *v1alpha1.RealtimeCluster, component string) map[string]string {
	return labels.Merge(Selector(cluster, component), map[string]string{
		"app.kubernetes.io/name": "tidewire",
		ManagedByLabel:           OperatorName,
	})
}

func childMeta(cluster *v1alpha1.RealtimeCluster, component string) metav1.ObjectMeta {
	owner := metav1.NewControllerRef(cluster, v1alpha1.Kind)
	// Blocking deletion would require the right to update finalizers.
	owner.BlockOwnerDeletion = nil
	return metav1.ObjectMeta{
		Namespace:       cluster.Namespace,
		Name:            cluster.Name,
		Labels:          childLabels(cluster, component),
		OwnerReferences: []metav1.OwnerReference{*owner},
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
			Type:     cluster.Spec.Service.Type,
			Selector: Selector(cluster, Relay),
			Ports:    []corev1.ServicePort{{Name: httpPortName, Port: 80, TargetPort: intstr.FromString(httpPortName)}},
		},
	}
}

// buildBudget allows one eviction at any size, so even a single relay never blocks a node's drain.
func buildBudget(cluster *v1alpha1.RealtimeCluster) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
		ObjectMeta: childMeta(cluster, Relay),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:                   &metav1.LabelSelector{MatchLabels: Selector(cluster, Relay)},
			MaxUnavailable:             new(intstr.FromInt32(1)),
			UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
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
