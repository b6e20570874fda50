package controllers

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// rankPods makes a scale-down remove the relays with the fewest connections. Because the operator
// is what lowers the Deployment's replicas, it can write the counts just before, and at no other time.
func (p *reconciliation) rankPods(ctx context.Context) error {
	if wanted := p.cluster.Spec.Replicas; p.deployment == nil || wanted == nil || *wanted >= *p.deployment.Spec.Replicas {
		return nil
	}
	for _, relay := range p.serving() {
		if relay.report == nil {
			continue
		}
		if err := p.annotate(ctx, relay.Pod, map[string]string{corev1.PodDeletionCost: strconv.Itoa(relay.report.Connections)}); err != nil {
			return err
		}
	}
	return nil
}

// scaleOnly changes the number of relays while a fault, a migration or a queued upgrade holds every other change back.
func (p *reconciliation) scaleOnly(ctx context.Context) error {
	wanted := p.cluster.Spec.Replicas
	if p.cluster.Spec.Paused || p.deployment == nil || wanted == nil || *p.deployment.Spec.Replicas == *wanted {
		return nil
	}
	// The next apply takes the field back, which must not be mistaken for undoing someone's edit.
	delete(p.state.applied, "Deployment")
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, *wanted))
	return writeError("Deployment", p.client.Patch(ctx, p.deployment, patch))
}
