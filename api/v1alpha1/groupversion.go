// Package v1alpha1 holds the RealtimeCluster resource.
// +kubebuilder:object:generate=true
// +groupName=tidewire.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "tidewire.dev", Version: "v1alpha1"}

// Kind names the one resource in it.
var Kind = GroupVersion.WithKind("RealtimeCluster")

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &RealtimeCluster{}, &RealtimeClusterList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
