package controllers

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
)

// unreadyTypes names the condition that is true while a cause of each category keeps Ready false.
var unreadyTypes = map[category]string{normal: v1alpha1.Reconciling, wait: v1alpha1.Reconciling, stall: v1alpha1.Stalled, paused: v1alpha1.Paused}

// conditions returns every condition, and why the cluster is not Ready, if it is not.
func (p *reconciliation) conditions() ([]metav1.Condition, *cause) {
	relays := p.serving()
	delivering := count(relays, relay.delivering)
	problem := first(relays, relay.problem)
	settings := cmp.Or(first(relays, p.settingsRefused), first(relays, p.settingsPending))
	rollout := p.rollout(len(relays), delivering)

	// A fault comes first, because any work in progress is probably waiting for it.
	causes := []*cause{p.blocker, p.migration, problem, first(relays, p.relayFault), rollout, settings}
	fault := first(causes, func(f *cause) *cause { return only(f, f != nil && f.category != normal) })
	unready := cmp.Or(fault, cmp.Or(causes...))

	serving := normal.because(v1alpha1.ReasonDelivering, "%d of %d relays are delivering", delivering, len(relays))
	if wanted := p.cluster.Spec.Replicas; wanted != nil && *wanted == 0 && len(relays) == 0 {
		serving = normal.because(v1alpha1.ReasonScaledToZero, "no relays are wanted")
	}
	deliveringCondition := condition(v1alpha1.Delivering, metav1.ConditionTrue, serving)
	// A relay that the operator cannot reach may well be delivering.
	unreachable := first(relays, relay.unreachableInService)
	if delivering == 0 && unreachable != nil {
		deliveringCondition = condition(v1alpha1.Delivering, metav1.ConditionUnknown, unreachable)
	} else if delivering == 0 {
		deliveringCondition = condition(v1alpha1.Delivering, metav1.ConditionFalse, cmp.Or(problem, unready, serving))
	}

	conditions := []metav1.Condition{
		holdsUnless(v1alpha1.Ready, unready, serving),
		p.databaseCondition(relays, problem),
		p.schemaCondition(problem),
		deliveringCondition,
		p.configCondition(relays, settings),
	}
	if unready != nil {
		conditions = append(conditions, condition(unreadyTypes[unready.category], metav1.ConditionTrue, unready))
	}
	return slices.Concat(conditions, p.upgradeConditions(unready), warnings(relays)), unready
}

func (p *reconciliation) databaseCondition(relays []relay, problem *cause) metav1.Condition {
	fault := cmp.Or(only(problem, problem.aboutDatabase()), only(p.migration, p.migration.aboutDatabase()))
	if fault == nil && !problem.aboutSchema() && count(relays, relay.polling) == 0 {
		return unknown(v1alpha1.DatabaseReady)
	}
	return holdsUnless(v1alpha1.DatabaseReady, fault, normal.because(v1alpha1.ReasonConnected, "relays reach the database"))
}

func (p *reconciliation) schemaCondition(problem *cause) metav1.Condition {
	fault := cmp.Or(p.migration, only(problem, problem.aboutSchema()), only(p.blocker, p.migrated == ""))
	return holdsUnless(v1alpha1.SchemaReady, fault, normal.because(v1alpha1.ReasonMigrated, "the migration has run"))
}

func (p *reconciliation) configCondition(relays []relay, settings *cause) metav1.Condition {
	if p.cluster.Spec.Paused {
		return condition(v1alpha1.ConfigCurrent, metav1.ConditionUnknown, p.blocker)
	}
	fault := cmp.Or(only(p.blocker, p.settings == settingsVersion{}), settings)
	if fault == nil && (len(relays) == 0 || slices.ContainsFunc(relays, func(r relay) bool { return r.unreachable != nil })) {
		return unknown(v1alpha1.ConfigCurrent)
	}
	return holdsUnless(v1alpha1.ConfigCurrent, fault, normal.because(v1alpha1.ReasonLoaded, "every relay has the current config and Secrets"))
}

func (p *reconciliation) settingsRefused(r relay) *cause {
	if !p.settings.loadedBy(r) || r.report.Config.Error == "" {
		return nil
	}
	// The settings may be meant for the pod's successor, which has a newer image or other keys.
	if !p.isCurrent(r) {
		return normal.because(v1alpha1.ReasonConfigPropagating,
			"relay %s keeps its last good settings until it is replaced: %s", r.Name, r.report.Config.Error)
	}
	refused := reported(r.report.Config.Reason, status.InvalidConfig,
		"relay %s keeps its last good settings until this is corrected: %s", r.Name, r.report.Config.Error)
	if refused.aboutSchema() && (p.migration != nil || time.Since(p.state.migratedAt) < schemaTimeout) {
		return normal.because(v1alpha1.ReasonConfigPropagating, "relays will move to the new database once they find its schema")
	}
	return refused
}

func (p *reconciliation) settingsPending(r relay) *cause {
	if r.unreachable != nil || p.settings.loadedBy(r) && r.Annotations[resources.MountsAnnotation] == p.settings.mounts {
		return nil
	}
	return normal.because(v1alpha1.ReasonConfigPropagating, "not every relay has the current config and Secrets yet")
}

// rollout is nil once the wanted number of current pods deliver, and no others serve.
func (p *reconciliation) rollout(serving, delivering int) *cause {
	if p.deployment == nil {
		return normal.because(v1alpha1.ReasonRollingOut, "the relays have not been made yet")
	}
	if p.deployment.Spec.Paused {
		return stall.because(v1alpha1.ReasonDeploymentPaused,
			"the Deployment is paused, so no pod is replaced; run kubectl rollout resume -n %s deployment/%s", p.cluster.Namespace, p.cluster.Name)
	}
	wanted, observed := *p.deployment.Spec.Replicas, p.deployment.Status
	if observed.ObservedGeneration >= p.deployment.Generation {
		if observed.UpdatedReplicas == wanted && observed.Replicas == wanted && serving == int(wanted) && delivering == serving {
			return nil
		}
		for _, c := range observed.Conditions {
			switch {
			case c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue:
				return wait.because(v1alpha1.ReasonPodsNotCreated,
					"relay pods are refused; change the spec or the namespace's rules, and if a quota leaves no room for a rollout, "+
						"lower rollout.maxSurge and raise rollout.maxUnavailable: %s", c.Message)
			case c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse:
				return stall.because(v1alpha1.ReasonRolloutStuck, "%s See kubectl describe pods -n %s -l %s=%s",
					c.Message, p.cluster.Namespace, resources.ClusterLabel, p.cluster.Name)
			}
		}
	}
	return normal.because(v1alpha1.ReasonRollingOut, "%d relays are wanted; %d are up to date and %d delivering", wanted, observed.UpdatedReplicas, delivering)
}

func condition(conditionType string, state metav1.ConditionStatus, why *cause) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: state, Reason: why.reason, Message: why.message}
}

func holdsUnless(conditionType string, fault, otherwise *cause) metav1.Condition {
	if fault != nil {
		return condition(conditionType, metav1.ConditionFalse, fault)
	}
	return condition(conditionType, metav1.ConditionTrue, otherwise)
}

func unknown(conditionType string) metav1.Condition {
	return condition(conditionType, metav1.ConditionUnknown, normal.because(v1alpha1.ReasonNoReports, "no relay reports on this"))
}

func count(relays []relay, test func(relay) bool) (n int) {
	for _, r := range relays {
		if test(r) {
			n++
		}
	}
	return n
}
