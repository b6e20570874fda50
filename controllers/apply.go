package controllers

import (
	"bytes"
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
)

// existing returns the child of that name, or an empty object if there is none. It stalls if the child has another owner.
func (p *reconciliation) existing(ctx context.Context, child client.Object) (client.Object, error) {
	kind, key := child.GetObjectKind().GroupVersionKind().Kind, client.ObjectKeyFromObject(child)
	existing := reflect.New(reflect.TypeOf(child).Elem()).Interface().(client.Object)
	err := p.client.Get(ctx, key, existing)
	if apierrors.IsNotFound(err) {
		// The cache holds only objects that have the operator's label.
		err = p.uncached.Get(ctx, key, existing)
	}
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("reading the %s: %w", kind, err)
	case !metav1.IsControlledBy(existing, p.cluster):
		return nil, stall.because(v1alpha1.ReasonNameTaken,
			"%s %q exists and does not belong to this RealtimeCluster; delete it, or give the RealtimeCluster another name", kind, key.Name)
	}
	return existing, nil
}

// apply writes a child, and returns it as the API server has it. It sends no request
// if neither the desired child nor the stored one has changed since the last apply.
func (p *reconciliation) apply(ctx context.Context, child client.Object) (client.Object, error) {
	existing, err := p.existing(ctx, child)
	kind, desired := child.GetObjectKind().GroupVersionKind().Kind, resources.Digest(child)
	if err != nil || p.state.applied[kind] == desired+existing.GetResourceVersion() {
		return existing, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(child)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	object := &unstructured.Unstructured{Object: fields}
	if err := p.applyOverEdits(ctx, object); err != nil {
		return nil, err
	}
	p.state.applied[kind] = desired + object.GetResourceVersion()
	return existing, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, existing)
}

// scaleOnly changes the number of relays while a fault or a migration holds every other change back.
func (p *reconciliation) scaleOnly(ctx context.Context) error {
	wanted := p.cluster.Spec.Replicas
	if p.deployment == nil || wanted == nil || *p.deployment.Spec.Replicas == *wanted {
		return nil
	}
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, *wanted))
	return writeError("Deployment", p.client.Patch(ctx, p.deployment, patch))
}

// writeError stalls when the API server finds a child invalid, and retries any other error.
func writeError(kind string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return stall.because(v1alpha1.ReasonInvalidSpec, "%v; correct the spec", err)
	default:
		return fmt.Errorf("writing the %s: %w", kind, err)
	}
}

// applyOverEdits applies a child, even after an edit that conflicts with ours. If someone changes the Service's
// port, an apply adds port 80 beside theirs, and two ports named http are invalid. Taking ownership of their
// fields first makes the apply remove them.
func (p *reconciliation) applyOverEdits(ctx context.Context, object *unstructured.Unstructured) error {
	apply := func() error {
		return p.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.ForceOwnership)
	}
	err := apply()
	// A dry run fails with AlreadyExists only after it has passed validation, which shows that the child alone is valid.
	if !apierrors.IsInvalid(err) || !apierrors.IsAlreadyExists(p.client.Create(ctx, object.DeepCopy(), client.DryRunAll)) {
		return writeError(object.GetKind(), err)
	}
	if err = p.takeOverSpec(ctx, object.DeepCopy()); err == nil {
		err = apply()
	}
	if apierrors.IsInvalid(err) {
		return stall.because(v1alpha1.ReasonChildEdited, "%s %q has an edit that cannot be undone; delete it, and it is made again: %v",
			object.GetKind(), object.GetName(), err)
	}
	return writeError(object.GetKind(), err)
}

func (p *reconciliation) takeOverSpec(ctx context.Context, live *unstructured.Unstructured) error {
	// The cache does not keep managed fields.
	if err := p.uncached.Get(ctx, client.ObjectKeyFromObject(live), live); err != nil {
		return err
	}
	editors := sets.New[string]()
	for _, entry := range live.GetManagedFields() {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`)) {
			editors.Insert(entry.Manager)
		}
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, editors, resources.OperatorName)
	if patch == nil {
		return err
	}
	return p.client.Patch(ctx, live, client.RawPatch(types.JSONPatchType, patch))
}
