package controllers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
)

// startPatience allows for pulling an image.
const startPatience = 45 * time.Second

// podFault is why Kubernetes cannot run a pod, or nil.
func podFault(pod *corev1.Pod) *finding {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return findingf(v1alpha1.ReasonUnschedulable, "no node can run pod %s; add room, or change spec.resources or spec.pod: %s",
				pod.Name, condition.Message)
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if fault := containerFault(pod, container); fault != nil {
			return fault
		}
	}
	// The kubelet tells of a volume that it cannot mount, or a sandbox that it cannot make, only in events.
	if pod.Status.Phase == corev1.PodPending && time.Since(pod.CreationTimestamp.Time) > startPatience {
		return findingf(v1alpha1.ReasonPodNotStarting, "pod %s has not started in %s; its events say why: kubectl describe pod -n %s %[1]s",
			pod.Name, startPatience, pod.Namespace)
	}
	return nil
}

func containerFault(pod *corev1.Pod, container corev1.ContainerStatus) *finding {
	if waiting := container.State.Waiting; waiting != nil {
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable", "SignatureValidationFailed":
			return findingf(v1alpha1.ReasonImagePullFailed, "image %q cannot be pulled; check its name and spec.imagePullSecrets: %s",
				container.Image, waiting.Message)
		case "CreateContainerConfigError", "CreateContainerError":
			return findingf(v1alpha1.ReasonContainerFailed, "container %s of pod %s cannot be made; check its image and settings: %s",
				container.Name, pod.Name, waiting.Message)
		}
	}
	// One exit is an accident; two with no recovery are a loop.
	exits := container.RestartCount
	if container.State.Running == nil {
		exits++
	}
	exit := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
	if container.Ready || exit == nil || exits < 2 {
		return nil
	}
	reason := v1alpha1.ReasonCrashLoop
	if container.Name == relayName {
		reason = exitReason(exit, reason)
	}
	return findingf(reason, "container %s of pod %s keeps exiting: %s", container.Name, pod.Name, exitMessage(pod, container.Name, exit))
}

func exitReason(exit *corev1.ContainerStateTerminated, fallback string) string {
	reason, _ := status.ReasonForExitCode(int(exit.ExitCode))
	return cmp.Or(string(reason), fallback)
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
