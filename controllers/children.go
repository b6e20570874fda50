package controllers

import (
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

const (
	operatorName = "tidewire-operator"

	clusterLabel   = "tidewire.dev/cluster"
	componentLabel = "app.kubernetes.io/component"
	managedByLabel = "app.kubernetes.io/managed-by"

	// Each of these names both a component and its container.
	relayName   = "relay"
	migrateName = "migrate"

	httpPortName  = "http"
	adminPortName = "admin"
)

func selector(cluster *v1alpha1.RealtimeCluster, component string) map[string]string {
	return map[string]string{clusterLabel: cluster.Name, componentLabel: component}
}

// childLabels has no app.kubernetes.io/instance and nothing from the RealtimeCluster's own metadata:
// Argo CD would take a child with its tracking label for a stray, and prune it.
func childLabels(cluster *v1alpha1.RealtimeCluster, component string) map[string]string {
	return merged(selector(cluster, component), map[string]string{
		"app.kubernetes.io/name": "tidewire",
		managedByLabel:           operatorName,
	})
}

func childMeta(cluster *v1alpha1.RealtimeCluster, component string) metav1.ObjectMeta {
	owner := metav1.NewControllerRef(cluster, v1alpha1.Kind)
	// Blocking deletion would take the right to update finalizers.
	owner.BlockOwnerDeletion = nil
	return metav1.ObjectMeta{
		Namespace:       cluster.Namespace,
		Name:            cluster.Name,
		Labels:          childLabels(cluster, component),
		OwnerReferences: []metav1.OwnerReference{*owner},
	}
}

func buildConfigMap(cluster *v1alpha1.RealtimeCluster, file []byte) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: childMeta(cluster, relayName),
		Data:       map[string]string{configFile: string(file)},
	}
}

func buildService(cluster *v1alpha1.RealtimeCluster) *corev1.Service {
	meta := childMeta(cluster, relayName)
	meta.Labels = merged(cluster.Spec.Service.Labels, meta.Labels)
	meta.Annotations = cluster.Spec.Service.Annotations
	return &corev1.Service{
		ObjectMeta: meta,
		Spec: corev1.ServiceSpec{
			Type:     cluster.Spec.Service.Type,
			Selector: selector(cluster, relayName),
			Ports:    []corev1.ServicePort{{Name: httpPortName, Port: 80, TargetPort: intstr.FromString(httpPortName)}},
		},
	}
}

// buildBudget allows one eviction at any size, so even a single relay never blocks a node's drain.
func buildBudget(cluster *v1alpha1.RealtimeCluster) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: childMeta(cluster, relayName),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:                   &metav1.LabelSelector{MatchLabels: selector(cluster, relayName)},
			MaxUnavailable:             new(intstr.FromInt32(1)),
			UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		},
	}
}

func merged(base, overrides map[string]string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, base)
	maps.Copy(result, overrides)
	return result
}

// digest names a set of plain API values, which always marshal.
func digest(values ...any) string {
	encoded, err := json.Marshal(values)
	if err != nil {
		panic(err)
	}
	return config.Digest(encoded)
}
