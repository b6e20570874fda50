package controllers

import (
	"cmp"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

// maxLagSeconds is how far a relay may be behind, beyond its polling interval, and still count as delivering.
const maxLagSeconds = 10

var validReason = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)

// A relay is a pod with what it last said.
type relay struct {
	*corev1.Pod
	observation
}

func (r relay) inService() bool {
	return slices.ContainsFunc(r.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (r relay) polling() bool { return r.report != nil && r.report.Ready && r.report.Problem == nil }

func (r relay) delivering() bool { return r.inService() && r.polling() && !lagging(r.report) }

func lagging(report *status.Report) bool {
	interval, _ := config.ParseDuration(report.Config.PollingInterval)
	return report.LagSeconds > interval.Seconds()+maxLagSeconds
}

// problem is what the relay says is wrong.
func (r relay) problem() *finding {
	if r.report == nil || r.report.Problem == nil {
		return nil
	}
	return findingf(reasonOr(r.report.Problem.Reason, status.DatabaseError), "relay %s: %s", r.Name, r.report.Problem.Message)
}

// reasonOr keeps a reason that the API server would refuse from stopping all reporting.
func reasonOr(reported, fallback status.Reason) string {
	return cmp.Or(validReason.FindString(string(reported)), string(fallback))
}

// isCurrent is false of a relay that the spec asks to replace.
func (p *pass) isCurrent(r relay) bool { return r.Annotations[templateAnnotation] == p.template }

// relayFault is what the operator sees is wrong.
func (p *pass) relayFault(r relay) *finding {
	switch fault := podFault(r.Pod); {
	case fault != nil:
		// A broken pod that is being replaced must not make its own remedy read as failed.
		return only(fault, p.isCurrent(r))
	case r.silence != nil:
		return findingf(v1alpha1.ReasonRelayUnreachable,
			"relay %s does not answer; check its node, and that network policies let the operator reach its admin port: %v", r.Name, r.silence)
	case r.polling() && lagging(r.report):
		return findingf(v1alpha1.ReasonRelayLagging,
			"relay %s is over %d s behind the log; check the database's load and the relay's CPU", r.Name, maxLagSeconds)
	}
	return nil
}
