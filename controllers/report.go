package controllers

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
)

// detailInterval is how often status is written when only a count or a message has changed.
const detailInterval = 15 * time.Second

var warningTypes = []string{
	v1alpha1.PublisherOpen, v1alpha1.RowsUndeliverable, v1alpha1.ConsumerLagging, v1alpha1.InitializerMissing, v1alpha1.UpkeepFailing,
}

// report is the one place where status is written.
func (p *reconciliation) report(ctx context.Context, object *unstructured.Unstructured) error {
	// An operator that has just started knows less than the stored status does, until the relays have answered it.
	p.state.reporting = p.state.reporting || p.cluster.Status.ObservedGeneration != p.cluster.Generation || count(p.relays, relay.awaited) == 0
	if !p.state.reporting {
		return nil
	}
	conditions, unready := p.conditions()
	p.recordMetrics(unready)
	if unready != nil || p.upgradePending != nil {
		p.recheckWithin(recheckInterval)
	}
	before, after := p.cluster.Status, p.status(conditions)
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	if left := detailInterval - time.Since(p.state.reportedAt); left > 0 && equality.Semantic.DeepEqual(withoutDetail(before), withoutDetail(after)) {
		p.recheckWithin(left)
		return nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&after)
	if err != nil {
		return err
	}
	object.Object["status"] = fields
	if err := p.client.Status().Update(ctx, object); apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		// The watch is about to bring the newer object, and with it another reconcile.
		return nil
	} else if err != nil {
		return fmt.Errorf("writing status: %w", err)
	}
	p.state.reportedAt = time.Now()
	p.recordTransitions(before.Conditions, after.Conditions, unready)
	return nil
}

func (p *reconciliation) status(conditions []metav1.Condition) v1alpha1.RealtimeClusterStatus {
	serving := p.serving()
	status := v1alpha1.RealtimeClusterStatus{
		ObservedGeneration: p.cluster.Generation,
		Replicas:           int32(len(serving)),
		DeliveringReplicas: int32(count(serving, relay.delivering)),
		Selector:           labels.FormatLabels(resources.Selector(p.cluster, resources.Relay)),
		Migrated:           p.migrated,
	}
	for _, relay := range p.relays {
		if relay.report != nil {
			status.Connections += int64(relay.report.Connections)
		}
	}
	for _, condition := range conditions {
		condition.ObservedGeneration = p.cluster.Generation
		if previous := meta.FindStatusCondition(p.cluster.Status.Conditions, condition.Type); previous != nil && previous.Status == condition.Status {
			condition.LastTransitionTime = previous.LastTransitionTime
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	return status
}

func withoutDetail(status v1alpha1.RealtimeClusterStatus) v1alpha1.RealtimeClusterStatus {
	status.Connections, status.Conditions = 0, slices.Clone(status.Conditions)
	for i := range status.Conditions {
		status.Conditions[i].Message = ""
	}
	return status
}

// recordTransitions emits an event when Ready or UpgradePending changes its reason, and when a warning starts or ends.
func (p *reconciliation) recordTransitions(before, after []metav1.Condition, unready *cause) {
	for _, conditionType := range append([]string{v1alpha1.Ready, v1alpha1.UpgradePending}, warningTypes...) {
		was, is := meta.FindStatusCondition(before, conditionType), meta.FindStatusCondition(after, conditionType)
		switch {
		case is == nil && was != nil:
			p.events.Eventf(p.cluster, nil, corev1.EventTypeNormal, "Cleared", conditionType, "%s no longer holds", conditionType)
		case is != nil && (was == nil || was.Reason != is.Reason):
			severity := corev1.EventTypeWarning
			if conditionType == v1alpha1.Ready && (unready == nil || unready.category == normal || unready.category == paused) ||
				is.Reason == v1alpha1.ReasonUpgradeQueued {
				severity = corev1.EventTypeNormal
			}
			p.events.Eventf(p.cluster, nil, severity, is.Reason, conditionType, "%s", is.Message)
		}
	}
}
