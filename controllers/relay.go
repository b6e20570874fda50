package controllers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
)

// A relay is a pod and its last report.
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

func lagging(report *status.Report) bool { return report.Config.Lagging(report.LagSeconds) }

// problem returns the fault that the relay reports.
func (r relay) problem() *cause {
	if r.report == nil || r.report.Problem == nil {
		return nil
	}
	return reported(r.report.Problem.Reason, status.DatabaseError, "relay %s: %s", r.Name, r.report.Problem.Message)
}

func (r relay) unreachableCause() *cause {
	return wait.because(v1alpha1.ReasonRelayUnreachable,
		"relay %s does not answer; check its node, and that network policies let the operator reach its admin port: %v", r.Name, r.unreachable)
}

func (r relay) unreachableInService() *cause {
	return only(r.unreachableCause(), r.unreachable != nil && r.inService())
}

// awaited is true of a relay in the Service whose first poll has had no outcome yet.
func (r relay) awaited() bool {
	return r.inService() && adminAddress(r.Pod) != "" && r.observation == observation{}
}

// isCurrent reports whether the relay's pod was made from the current spec.
func (p *reconciliation) isCurrent(r relay) bool {
	return r.Annotations[resources.TemplateAnnotation] == p.template
}

// relayFault returns a fault that the operator can see from outside the relay.
func (p *reconciliation) relayFault(r relay) *cause {
	switch fault := podFault(r.Pod); {
	case fault != nil:
		// The spec may already have been corrected, in which case this pod is about to be replaced.
		return only(fault, p.isCurrent(r))
	case r.unreachable != nil:
		return r.unreachableCause()
	case r.polling() && lagging(r.report):
		return wait.because(v1alpha1.ReasonRelayLagging,
			"relay %s is over %.0f s behind the log; check the database's load and the relay's CPU", r.Name, status.MaxRelayLag.Seconds())
	}
	return nil
}

// startTimeout allows for pulling an image.
const startTimeout = 45 * time.Second

// podFault is why Kubernetes cannot run a pod, or nil.
func podFault(pod *corev1.Pod) *cause {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return wait.because(v1alpha1.ReasonUnschedulable, "no node can run pod %s; add room, or change spec.resources or spec.pod: %s",
				pod.Name, condition.Message)
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if fault := containerFault(pod, container); fault != nil {
			return fault
		}
	}
	// The kubelet tells of a volume that it cannot mount, or a sandbox that it cannot make, only in events.
	if pod.Status.Phase == corev1.PodPending && time.Since(pod.CreationTimestamp.Time) > startTimeout {
		return wait.because(v1alpha1.ReasonPodNotStarting, "pod %s has not started in %s; its events say why: kubectl describe pod -n %s %[1]s",
			pod.Name, startTimeout, pod.Namespace)
	}
	return nil
}

func containerFault(pod *corev1.Pod, container corev1.ContainerStatus) *cause {
	if waiting := container.State.Waiting; waiting != nil {
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable", "SignatureValidationFailed":
			return stall.because(v1alpha1.ReasonImagePullFailed, "image %q cannot be pulled; check its name and spec.imagePullSecrets: %s",
				container.Image, waiting.Message)
		case "CreateContainerConfigError", "CreateContainerError":
			return stall.because(v1alpha1.ReasonContainerFailed, "container %s of pod %s cannot be made; check its image and settings: %s",
				container.Name, pod.Name, waiting.Message)
		}
	}
	// It takes two exits, with no recovery between them, to count as a crash loop.
	exits := container.RestartCount
	if container.State.Running == nil {
		exits++
	}
	exit := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
	if container.Ready || exit == nil || exits < 2 {
		return nil
	}
	var reason status.Reason
	if container.Name == resources.Relay {
		reason, _ = status.ReasonForExitCode(int(exit.ExitCode))
	}
	return reported(reason, v1alpha1.ReasonCrashLoop, "container %s of pod %s keeps exiting: %s", container.Name, pod.Name, exitMessage(pod, container.Name, exit))
}

// exitMessage quotes only Tidewire's own error line: other output may hold secrets.
func exitMessage(pod *corev1.Pod, container string, exit *corev1.ContainerStateTerminated) string {
	if exit.Reason == "OOMKilled" {
		return "it ran out of memory; raise its memory limit"
	}
	if exit.Reason == "StartError" {
		return "it cannot start; check its image and memory limit: " + exit.Message
	}
	for line := range strings.Lines(exit.Message) {
		if message, ok := strings.CutPrefix(line, "tidewire: "); ok {
			return message
		}
	}
	return fmt.Sprintf("exit code %d; see kubectl logs -n %s %s -c %s", exit.ExitCode, pod.Namespace, pod.Name, container)
}
