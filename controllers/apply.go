package controllers

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

// claim returns the existing child of that name, empty if there is none, and refuses one that is somebody else's.
func (p *pass) claim(ctx context.Context, child client.Object) (client.Object, error) {
	kind, err := p.client.GroupVersionKindFor(child)
	if err != nil {
		return nil, err
	}
	blank, err := p.client.Scheme().New(kind)
	if err != nil {
		return nil, err
	}
	existing, key := blank.(client.Object), client.ObjectKeyFromObject(child)
	if err = p.client.Get(ctx, key, existing); apierrors.IsNotFound(err) {
		// The cache holds only what has our label.
		err = p.uncached.Get(ctx, key, existing)
	}
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("reading the %s: %w", kind.Kind, err)
	case !metav1.IsControlledBy(existing, p.cluster):
		return nil, findingf(v1alpha1.ReasonNameTaken,
			"%s %q exists and does not belong to this RealtimeCluster; delete it, or give the RealtimeCluster another name", kind.Kind, key.Name)
	}
	return existing, nil
}

// apply makes a child as desired, and returns it as it then is.
// It sends nothing while neither the wish nor the object has changed since the last time.
func (p *pass) apply(ctx context.Context, child client.Object) (client.Object, error) {
	existing, err := p.claim(ctx, child)
	if err != nil {
		return nil, err
	}
	kind, err := p.client.GroupVersionKindFor(child)
	if err != nil {
		return nil, err
	}
	wish := digest(child)
	if p.memory.applied[kind.Kind] == wish+existing.GetResourceVersion() {
		return existing, nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(child)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(kind)
	if err := p.applyOverEdits(ctx, object); err != nil {
		return nil, err
	}
	p.memory.applied[kind.Kind] = wish + object.GetResourceVersion()
	return existing, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, existing)
}

// scaleOnly changes the number of relays while a fault or a migration holds every other change back.
func (p *pass) scaleOnly(ctx context.Context) error {
	wanted := p.cluster.Spec.Replicas
	if p.deployment == nil || wanted == nil || *p.deployment.Spec.Replicas == *wanted {
		return nil
	}
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, *wanted))
	return refusal("Deployment", p.client.Patch(ctx, p.deployment, patch))
}

// refusal tells a spec that the API server will never take from an error that may pass.
func refusal(kind string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return findingf(v1alpha1.ReasonInvalidSpec, "%v; correct the spec", err)
	default:
		return fmt.Errorf("writing the %s: %w", kind, err)
	}
}
