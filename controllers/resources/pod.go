package resources

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

const (
	volumeName = "tidewire"
	MountPath  = "/etc/tidewire"
	ConfigFile = "config.yaml"
)

// buildPod returns what relay and migration pods have in common. Its first container runs the command,
// and its first volume holds every setting, so that the kubelet changes them all at once.
func buildPod(cluster *v1alpha1.RealtimeCluster, component, command string, secrets []SecretFile) corev1.PodTemplateSpec {
	spec, pod := cluster.Spec, cluster.Spec.Pod.DeepCopy()
	sources := []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{
		LocalObjectReference: corev1.LocalObjectReference{Name: cluster.Name},
	}}}
	env := []corev1.EnvVar{{Name: config.ClusterVar, Value: cluster.Namespace + "/" + cluster.Name}}
	for _, secret := range secrets {
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name},
			Items:                []corev1.KeyToPath{{Key: secret.Key, Path: secret.Variable}},
		}})
		env = append(env, fileVariable(secret.Variable))
	}
	if spec.Database.TLS.CASecretRef != nil {
		env = append(env, corev1.EnvVar{Name: "PGSSLMODE", Value: "verify-full"})
	}
	if limit := spec.Resources.Limits.Memory().Value(); limit > 0 {
		env = append(env, corev1.EnvVar{Name: "GOMEMLIMIT", Value: strconv.FormatInt(limit/100*config.MemoryPercent, 10)})
	}
	security := overlay(restricted(), pod.ContainerSecurityContext)
	for i := range pod.ExtraContainers {
		sidecar := &pod.ExtraContainers[i]
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		sidecar.SecurityContext = cmp.Or(sidecar.SecurityContext, security)
	}

	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(pod.Labels, childLabels(cluster, component)), Annotations: pod.Annotations},
		Spec: corev1.PodSpec{
			InitContainers: pod.ExtraContainers,
			Containers: []corev1.Container{{
				Name:                     component,
				Image:                    spec.Image,
				ImagePullPolicy:          spec.ImagePullPolicy,
				Args:                     []string{command, "--config", path.Join(MountPath, ConfigFile)},
				Env:                      withEnv(env, pod.Env...),
				Resources:                spec.Resources,
				VolumeMounts:             append([]corev1.VolumeMount{{Name: volumeName, MountPath: MountPath, ReadOnly: true}}, pod.VolumeMounts...),
				SecurityContext:          security,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
			Volumes: append([]corev1.Volume{{
				Name:         volumeName,
				VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources}},
			}}, pod.ExtraVolumes...),
			SecurityContext: overlay(&corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			}, pod.SecurityContext),
			AutomountServiceAccountToken: new(false),
			// A Service named tidewire or database would otherwise add variables under our prefixes.
			EnableServiceLinks: new(false),
			ServiceAccountName: pod.ServiceAccountName,
			ImagePullSecrets:   spec.ImagePullSecrets,
			NodeSelector:       pod.NodeSelector,
			Affinity:           pod.Affinity,
			Tolerations:        pod.Tolerations,
			PriorityClassName:  pod.PriorityClassName,
		},
	}
}

// withEnv adds variables, each in place of any that has its name.
func withEnv(env []corev1.EnvVar, added ...corev1.EnvVar) []corev1.EnvVar {
	for _, variable := range added {
		env = append(slices.DeleteFunc(env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }), variable)
	}
	return env
}

// overlay sets on defaults the fields that are set in changes. Plain API values always survive this round trip.
func overlay[T any](defaults, changes *T) *T {
	encoded, _ := json.Marshal(changes)
	_ = json.Unmarshal(encoded, defaults)
	return defaults
}

// fileVariable points a variable at the mounted file of the same name.
func fileVariable(name string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, Value: path.Join(MountPath, name)}
}

func restricted() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}
