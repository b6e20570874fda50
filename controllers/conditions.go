package controllers

import (
	"cmp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
)

// conditions says everything that the pass found out.
func (p *pass) conditions() []metav1.Condition {
	relays := p.serving()
	delivering := count(relays, relay.delivering)
	problem := first(relays, relay.problem)
	settings := cmp.Or(first(relays, p.settingsRefused), first(relays, p.settingsPending))
	rollout := p.rollout(len(relays), delivering)

	// A fault says more than any step that is waiting on it.
	findings := []*finding{p.blocker, p.migration, problem, first(relays, p.relayFault), rollout, settings}
	fault := first(findings, func(f *finding) *finding { return only(f, f != nil && !f.progress()) })
	unready := cmp.Or(fault, cmp.Or(findings...))

	serving := findingf(v1alpha1.ReasonDelivering, "%d of %d relays are delivering", delivering, len(relays))
	if wanted := p.cluster.Spec.Replicas; wanted != nil && *wanted == 0 && len(relays) == 0 {
		serving = findingf(v1alpha1.ReasonScaledToZero, "no relays are wanted")
	}
	deliveringCondition := condition(v1alpha1.Delivering, metav1.ConditionTrue, serving)
	if delivering == 0 {
		deliveringCondition = condition(v1alpha1.Delivering, metav1.ConditionFalse, cmp.Or(problem, unready, serving))
	}

	conditions := []metav1.Condition{
		holdsUnless(v1alpha1.Ready, unready, serving),
		p.databaseCondition(relays, problem),
		p.schemaCondition(problem),
		deliveringCondition,
		p.configCondition(relays, settings),
	}
	if unready != nil && unready.stalls() {
		conditions = append(conditions, condition(v1alpha1.Stalled, metav1.ConditionTrue, unready))
	} else if unready != nil {
		conditions = append(conditions, condition(v1alpha1.Reconciling, metav1.ConditionTrue, unready))
	}
	return append(conditions, attention(relays)...)
}

func (p *pass) databaseCondition(relays []relay, problem *finding) metav1.Condition {
	fault := cmp.Or(only(problem, problem.aboutDatabase()), only(p.migration, p.migration.aboutDatabase()))
	if fault == nil && !problem.aboutSchema() && count(relays, relay.polling) == 0 {
		return unknown(v1alpha1.DatabaseReady)
	}
	return holdsUnless(v1alpha1.DatabaseReady, fault, findingf(v1alpha1.ReasonConnected, "relays reach the database"))
}

func (p *pass) schemaCondition(problem *finding) metav1.Condition {
	fault := cmp.Or(p.migration, only(problem, problem.aboutSchema()), only(p.blocker, p.migrated == ""))
	return holdsUnless(v1alpha1.SchemaReady, fault, findingf(v1alpha1.ReasonMigrated, "the migration has run"))
}

func (p *pass) configCondition(relays []relay, settings *finding) metav1.Condition {
	fault := cmp.Or(only(p.blocker, p.settings == settingsVersion{}), settings)
	if fault == nil && len(relays) == 0 {
		return unknown(v1alpha1.ConfigCurrent)
	}
	return holdsUnless(v1alpha1.ConfigCurrent, fault, findingf(v1alpha1.ReasonLoaded, "every relay has the current config and Secrets"))
}

func (p *pass) settingsRefused(r relay) *finding {
	if !p.settings.loadedBy(r) || r.report.Config.Error == "" {
		return nil
	}
	// The settings may be meant for the pod's successor, which has a newer image or other keys.
	if !p.isCurrent(r) {
		return findingf(v1alpha1.ReasonConfigPropagating,
			"relay %s keeps its last good settings until it is replaced: %s", r.Name, r.report.Config.Error)
	}
	refused := findingf(reasonOr(r.report.Config.Reason, status.InvalidConfig),
		"relay %s keeps its last good settings until this is corrected: %s", r.Name, r.report.Config.Error)
	if refused.aboutSchema() && (p.migration != nil || time.Since(p.memory.migratedAt) < schemaPatience) {
		return findingf(v1alpha1.ReasonConfigPropagating, "relays will move to the new database once they find its schema")
	}
	return refused
}

func (p *pass) settingsPending(r relay) *finding {
	if p.settings.loadedBy(r) && r.Annotations[mountsAnnotation] == p.settings.mounts {
		return nil
	}
	return findingf(v1alpha1.ReasonConfigPropagating, "not every relay has the current config and Secrets yet")
}

// rollout is nil once the wanted number of current pods deliver, and no others serve.
func (p *pass) rollout(serving, delivering int) *finding {
	if p.deployment == nil {
		return findingf(v1alpha1.ReasonRollingOut, "the relays have not been made yet")
	}
	wanted, observed := *p.deployment.Spec.Replicas, p.deployment.Status
	if observed.ObservedGeneration >= p.deployment.Generation {
		if observed.UpdatedReplicas == wanted && observed.Replicas == wanted && serving == int(wanted) && delivering == serving {
			return nil
		}
		for _, c := range observed.Conditions {
			switch {
			case c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue:
				return findingf(v1alpha1.ReasonPodsNotCreated, "relay pods are refused; change the spec or the namespace's rules: %s", c.Message)
			case c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse:
				return findingf(v1alpha1.ReasonRolloutStuck, "%s See kubectl describe pods -n %s -l %s=%s",
					c.Message, p.cluster.Namespace, clusterLabel, p.cluster.Name)
			}
		}
	}
	return findingf(v1alpha1.ReasonRollingOut, "%d relays are wanted; %d are up to date and %d delivering", wanted, observed.UpdatedReplicas, delivering)
}

func condition(conditionType string, state metav1.ConditionStatus, why *finding) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: state, Reason: why.reason, Message: why.message}
}

func holdsUnless(conditionType string, fault, otherwise *finding) metav1.Condition {
	if fault != nil {
		return condition(conditionType, metav1.ConditionFalse, fault)
	}
	return condition(conditionType, metav1.ConditionTrue, otherwise)
}

func unknown(conditionType string) metav1.Condition {
	return condition(conditionType, metav1.ConditionUnknown, findingf(v1alpha1.ReasonNoReports, "no relay reports on this"))
}

func only(f *finding, when bool) *finding {
	if when {
		return f
	}
	return nil
}

func first[T any](items []T, find func(T) *finding) *finding {
	for _, item := range items {
		if found := find(item); found != nil {
			return found
		}
	}
	return nil
}

func count(relays []relay, test func(relay) bool) (n int) {
	for _, r := range relays {
		if test(r) {
			n++
		}
	}
	return n
}
