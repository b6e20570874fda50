package controllers

import (
	"bytes"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

// applyOverEdits applies a child. An apply keeps what others have added, and some of that cannot stand beside
// our fields, such as a second port of the same name. Their fields are then taken over, so that it drops them.
func (p *pass) applyOverEdits(ctx context.Context, object *unstructured.Unstructured) error {
	apply := func() error {
		return p.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.ForceOwnership)
	}
	err := apply()
	// Validation comes before the check for the name, so this says whether the child is valid by itself.
	if !apierrors.IsInvalid(err) || !apierrors.IsAlreadyExists(p.client.Create(ctx, object.DeepCopy(), client.DryRunAll)) {
		return refusal(object.GetKind(), err)
	}
	if err = p.takeOverSpec(ctx, object.DeepCopy()); err == nil {
		err = apply()
	}
	if apierrors.IsInvalid(err) {
		return findingf(v1alpha1.ReasonChildEdited, "%s %q has an edit that cannot be undone; delete it, and it is made again: %v",
			object.GetKind(), object.GetName(), err)
	}
	return refusal(object.GetKind(), err)
}

func (p *pass) takeOverSpec(ctx context.Context, live *unstructured.Unstructured) error {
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
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, editors, operatorName)
	if patch == nil {
		return err
	}
	return p.client.Patch(ctx, live, client.RawPatch(types.JSONPatchType, patch))
}
