package controllers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
)

// errUpgradePending stops the steps without making the cluster unready: its pods still satisfy its spec.
var errUpgradePending = errors.New("the upgrade is waiting for its turn")

// upgrades limits how many clusters a new operator rolls out at a time. An upgrade is a change to the pods that
// the operator brings, with a new image or a new template, and that the spec did not ask for.
type upgrades struct {
	limit int

	mutex sync.Mutex
	// failing has an entry for each cluster that is upgrading, which is true while that cluster has a fault.
	// It is nil until it has been loaded from the clusters' conditions.
	failing map[types.NamespacedName]bool
}

// load finds the upgrades that an earlier operator process left unfinished.
func (u *upgrades) load(ctx context.Context, reader client.Reader) error {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.failing != nil {
		return nil
	}
	clusters := rawClusters()
	if err := reader.List(ctx, clusters); err != nil {
		return fmt.Errorf("listing RealtimeClusters: %w", err)
	}
	u.failing = map[types.NamespacedName]bool{}
	for _, object := range clusters.Items {
		if cluster, _ := decode(&object); meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.Upgrading) {
			// It counts as failing until its own reconcile has shown otherwise.
			u.failing[client.ObjectKeyFromObject(cluster)] = true
		}
	}
	return nil
}

// start returns why the cluster must wait, or nil. A cluster that is not ready takes no place, because a fault
// that it had before says nothing about the upgrade, and must not hold the others back.
func (u *upgrades) start(key types.NamespacedName, ready bool) *cause {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	switch _, started := u.failing[key]; {
	case started:
	case slices.Contains(slices.Collect(maps.Values(u.failing)), true):
		return wait.because(v1alpha1.ReasonUpgradeHalted,
			"the pods stay as they are, because another RealtimeCluster's upgrade is failing; mend or pause that one, or change this spec to upgrade now")
	case len(u.failing) >= u.limit:
		return normal.because(v1alpha1.ReasonUpgradeQueued, "the pods will be replaced in their turn; %d RealtimeClusters upgrade at a time", u.limit)
	case ready:
		u.failing[key] = false
	}
	return nil
}

// update takes why a cluster is not ready, and reports whether it is still upgrading. Being ready or paused ends an upgrade.
func (u *upgrades) update(key types.NamespacedName, unready *cause) (upgrading bool) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if _, started := u.failing[key]; !started || unready == nil || unready.category == paused {
		delete(u.failing, key)
		return false
	}
	u.failing[key] = unready.category != normal
	return true
}

// awaitUpgrade stops the steps until it is this cluster's turn. Only the first change to the pods after the operator
// starts can be an upgrade, and only while the spec is as the operator found it.
func (p *reconciliation) awaitUpgrade(context.Context) error {
	if p.deployment != nil && p.migrated != "" && p.state.specBeforeUpgrade == specDigest(p.cluster) && templateOf(p.deployment) != p.template {
		ready := meta.IsStatusConditionTrue(p.cluster.Status.Conditions, v1alpha1.Ready)
		if p.upgradePending = p.upgrades.start(client.ObjectKeyFromObject(p.cluster), ready); p.upgradePending != nil {
			p.template = templateOf(p.deployment)
			return errUpgradePending
		}
	}
	p.state.specBeforeUpgrade = ""
	return nil
}

// upgradeConditions also tells the queue how this cluster's upgrade is going.
func (p *reconciliation) upgradeConditions(unready *cause) []metav1.Condition {
	switch {
	case p.upgradePending != nil:
		return []metav1.Condition{condition(v1alpha1.UpgradePending, metav1.ConditionTrue, p.upgradePending)}
	case p.upgrades.update(client.ObjectKeyFromObject(p.cluster), unready):
		return []metav1.Condition{condition(v1alpha1.Upgrading, metav1.ConditionTrue,
			normal.because(v1alpha1.ReasonUpgradeStarted, "a new operator is replacing the pods; a fault here halts the upgrade of other RealtimeClusters"))}
	}
	return nil
}

// specDigest leaves out the fields whose change is no request for new pods.
func specDigest(cluster *v1alpha1.RealtimeCluster) string {
	spec := cluster.Spec
	spec.Replicas, spec.Paused = nil, false
	return resources.Digest(spec)
}

func templateOf(deployment *appsv1.Deployment) string {
	return deployment.Spec.Template.Annotations[resources.TemplateAnnotation]
}
