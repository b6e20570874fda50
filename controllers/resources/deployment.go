package resources

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

const (
	// windowAnnotation is the longest drain that a pod's grace period allows.
	windowAnnotation = "tidewire.dev/drain-window"
	// MountsAnnotation names the set of Secret keys that a pod mounts.
	MountsAnnotation = "tidewire.dev/mounts"
	// TemplateAnnotation tells current pods from those that a rollout is replacing.
	TemplateAnnotation = "tidewire.dev/template"

	// RevisionAnnotation is mounted beside the settings, and the relay reports its value when it has read them.
	RevisionAnnotation = "tidewire.dev/revision"

	// istioAnnotation lists ports that bypass Istio's proxy. Under strict mTLS the operator could not reach the admin port otherwise.
	istioAnnotation = "traffic.sidecar.istio.io/excludeInboundPorts"

	// A relay exits within 8 seconds of its window's end.
	exitSeconds = 10

	httpPort, adminPort = 8080, 9090
)

func buildDeployment(cluster *v1alpha1.RealtimeCluster, drain config.Drain) *appsv1.Deployment {
	secrets := RelaySecrets(cluster)
	windowSeconds := int64(math.Ceil(drain.Window.Seconds()))
	// The pause lets proxies drop the pod before its first client is told to reconnect.
	preStopSeconds := min(max(windowSeconds/4, 2), 5)
	if cluster.Spec.Drain.Delay != "" {
		preStopSeconds = int64(math.Ceil(drain.Delay.Seconds()))
	}

	pod := buildPod(cluster, Relay, "serve", secrets)
	pod.Annotations = labels.Merge(pod.Annotations, map[string]string{
		windowAnnotation: drain.Window.String(),
		MountsAnnotation: Digest(secrets),
		istioAnnotation:  withAdminPort(pod.Annotations[istioAnnotation]),
		// The operator sets the real revision on each pod, because changing it here would start a rollout.
		RevisionAnnotation: "new",
	})
	pod.Spec.TerminationGracePeriodSeconds = new(preStopSeconds + windowSeconds + exitSeconds)
	pod.Spec.TopologySpreadConstraints = spread(cluster)

	revision := fileVariable(config.RevisionVar + config.FileSuffix)
	volume := pod.Spec.Volumes[0].Projected
	volume.Sources = append(volume.Sources, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{
		Items: []corev1.DownwardAPIVolumeFile{{
			Path:     revision.Name,
			FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: fmt.Sprintf("metadata.annotations['%s']", RevisionAnnotation)},
		}},
	}})

	relay := &pod.Spec.Containers[0]
	relay.Args = append(relay.Args, "--listen", fmt.Sprint(":", httpPort), "--admin-listen", fmt.Sprint(":", adminPort))
	relay.Env = withEnv(relay.Env, revision)
	relay.Ports = []corev1.ContainerPort{{Name: httpPortName, ContainerPort: httpPort}, {Name: AdminPortName, ContainerPort: adminPort}}
	relay.ReadinessProbe = probe("/readyz", 1)
	relay.LivenessProbe = probe("/healthz", 10)
	// Kubernetes before 1.33 refuses a sleep of zero.
	if preStopSeconds > 0 {
		relay.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: preStopSeconds}}}
	}
	pod.Annotations[TemplateAnnotation] = Digest(pod)

	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: childMeta(cluster, Relay),
		Spec: appsv1.DeploymentSpec{
			Replicas: cluster.Spec.Replicas,
			Selector: &metav1.LabelSelector{MatchLabels: Selector(cluster, Relay)},
			Template: pod,
			Strategy: appsv1.DeploymentStrategy{
				Type: appsv1.RollingUpdateDeploymentStrategyType,
				// With all new pods started at once, a drained client seldom lands on a pod that drains next.
				RollingUpdate: &appsv1.RollingUpdateDeployment{
					MaxUnavailable: cmp.Or(cluster.Spec.Rollout.MaxUnavailable, new(intstr.FromInt32(0))),
					MaxSurge:       cmp.Or(cluster.Spec.Rollout.MaxSurge, new(intstr.FromString("100%"))),
				},
			},
		},
	}
}

// withAdminPort adds the admin port to a comma-separated list.
func withAdminPort(list string) string {
	ports := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if port := strconv.Itoa(adminPort); !slices.Contains(ports, port) {
		ports = append(ports, port)
	}
	return strings.Join(ports, ",")
}

// probe tolerates slow answers, because restarting a busy relay only moves its load to the others.
func probe(path string, periodSeconds int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:     corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString(AdminPortName)}},
		PeriodSeconds:    periodSeconds,
		TimeoutSeconds:   5,
		FailureThreshold: 6,
	}
}

func spread(cluster *v1alpha1.RealtimeCluster) []corev1.TopologySpreadConstraint {
	constraints := slices.Clone(cluster.Spec.Pod.TopologySpreadConstraints)
	if len(constraints) == 0 {
		for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelHostname} {
			constraints = append(constraints, corev1.TopologySpreadConstraint{
				TopologyKey:       key,
				MaxSkew:           1,
				WhenUnsatisfiable: corev1.ScheduleAnyway,
				MatchLabelKeys:    []string{appsv1.DefaultDeploymentUniqueLabelKey},
			})
		}
	}
	for i, constraint := range constraints {
		constraints[i].LabelSelector = cmp.Or(constraint.LabelSelector, &metav1.LabelSelector{MatchLabels: Selector(cluster, Relay)})
	}
	return constraints
}
