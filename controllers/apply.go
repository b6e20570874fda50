package controllers

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
)

// lastApply is what the operator last sent for a child, and the version that this produced.
type lastApply struct{ digest, resourceVersion string }

// owns is true of the cluster's children, and of those that a cluster of the same name left as orphans.
func (p *reconciliation) owns(child client.Object) bool {
	return metav1.IsControlledBy(child, p.cluster) || metav1.GetControllerOf(child) == nil &&
		child.GetLabels()[resources.ManagedByLabel] == resources.OperatorName && child.GetLabels()[resources.ClusterLabel] == p.cluster.Name
}

// existing returns the child of that name, or an empty object if there is none. It stalls if the child is somebody else's.
func (p *reconciliation) existing(ctx context.Context, child client.Object) (client.Object, error) {
	existing, err := p.read(ctx, p.client, child)
	if err == nil && existing.GetUID() == "" {
		// The cache holds only objects that have the operator's label.
		return p.read(ctx, p.uncached, child)
	}
	return existing, err
}

func (p *reconciliation) read(ctx context.Context, reader client.Reader, child client.Object) (client.Object, error) {
	existing := reflect.New(reflect.TypeOf(child).Elem()).Interface().(client.Object)
	switch err := reader.Get(ctx, client.ObjectKeyFromObject(child), existing); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("reading the %s: %w", kindOf(child), err)
	case !p.owns(existing):
		return nil, stall.because(v1alpha1.ReasonNameTaken,
			"%s %q exists and does not belong to this RealtimeCluster; delete it, or give the RealtimeCluster another name", kindOf(child), child.GetName())
	case !metav1.IsControlledBy(existing, p.cluster):
		return existing, p.checkNotDeleted(ctx)
	}
	return existing, nil
}

// checkNotDeleted comes before adopting an orphan. The cache may not show yet that this very cluster has just
// orphaned it, and the garbage collector would delete a child that named a deleted owner.
func (p *reconciliation) checkNotDeleted(ctx context.Context) error {
	live := rawCluster()
	if err := p.uncached.Get(ctx, client.ObjectKeyFromObject(p.cluster), live); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the RealtimeCluster: %w", err)
	}
	if live.GetUID() != p.cluster.UID || live.GetDeletionTimestamp() != nil {
		return wait.because(v1alpha1.ReasonAPIError, "the RealtimeCluster is being deleted")
	}
	return nil
}

// apply writes a child, and returns it as the API server has it. It sends no request
// if neither the desired child nor the stored one has changed since the last apply.
func (p *reconciliation) apply(ctx context.Context, child client.Object) (client.Object, error) {
	existing, err := p.existing(ctx, child)
	last, digest := p.state.applied[kindOf(child)], resources.Digest(child)
	if err != nil || last == (lastApply{digest, existing.GetResourceVersion()}) {
		return existing, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(child)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	object, repeated := &unstructured.Unstructured{Object: fields}, last.digest == digest
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if repeated {
			// With this precondition, a new version in the answer can only mean that the apply undid something.
			object.SetResourceVersion(existing.GetResourceVersion())
		}
		applyErr := p.applyOverEdits(ctx, object)
		if apierrors.IsConflict(applyErr) {
			existing, err = p.read(ctx, p.uncached, child)
		}
		return cmp.Or(err, applyErr)
	})
	if err != nil {
		return nil, err
	}
	if repeated && object.GetResourceVersion() != existing.GetResourceVersion() {
		p.events.Eventf(p.cluster, object, corev1.EventTypeWarning, "EditUndone", "Apply",
			"%s %q was changed or deleted, and has been restored; change the RealtimeCluster instead, or set its spec.paused",
			kindOf(child), child.GetName())
	}
	p.state.applied[kindOf(child)] = lastApply{digest, object.GetResourceVersion()}
	return existing, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, existing)
}

// remove deletes a child that the spec does not ask for. Somebody else's object of that name is left alone.
func (p *reconciliation) remove(ctx context.Context, child client.Object) error {
	delete(p.state.applied, kindOf(child))
	err := p.client.Get(ctx, client.ObjectKeyFromObject(child), child)
	if err == nil && p.owns(child) {
		err = p.client.Delete(ctx, child)
	}
	return client.IgnoreNotFound(err)
}

func kindOf(child client.Object) string { return child.GetObjectKind().GroupVersionKind().Kind }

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
	if !apierrors.IsInvalid(err) {
		return writeError(object.GetKind(), err)
	}
	object.SetResourceVersion("")
	// A dry run fails with AlreadyExists only after it has passed validation, which shows that the child alone is valid.
	if !apierrors.IsAlreadyExists(p.client.Create(ctx, object.DeepCopy(), client.DryRunAll)) {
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
