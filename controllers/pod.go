package controllers

import (
	"cmp"
	"path"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

const (
	volumeName = "tidewire"
	mountPath  = "/etc/tidewire"
	configFile = "config.yaml"

	// The rest is left for what Go does not count, such as socket buffers.
	goMemoryPercent = 75
	leastMemory     = 16 << 20
)

// buildPod is what the pods of relays and migrations share. Its first container runs the command,
// and its first volume holds every setting, so that the kubelet changes them all at once.
func buildPod(cluster *v1alpha1.RealtimeCluster, component, command string, secrets []secretFile) corev1.PodTemplateSpec {
	spec, pod := cluster.Spec, cluster.Spec.Pod.DeepCopy()
	sources := []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{
		LocalObjectReference: corev1.LocalObjectReference{Name: cluster.Name},
	}}}
	var env []corev1.EnvVar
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
		env = append(env, corev1.EnvVar{Name: "GOMEMLIMIT", Value: strconv.FormatInt(limit/100*goMemoryPercent, 10)})
	}
	for i := range pod.ExtraContainers {
		sidecar := &pod.ExtraContainers[i]
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		sidecar.SecurityContext = cmp.Or(sidecar.SecurityContext, restricted())
	}

	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: merged(pod.Labels, childLabels(cluster, component)), Annotations: pod.Annotations},
		Spec: corev1.PodSpec{
			InitContainers: pod.ExtraContainers,
			Containers: []corev1.Container{{
				Name:                     component,
				Image:                    spec.Image,
				ImagePullPolicy:          spec.ImagePullPolicy,
				Args:                     []string{command, "--config", path.Join(mountPath, configFile)},
				Env:                      env,
				Resources:                spec.Resources,
				VolumeMounts:             []corev1.VolumeMount{{Name: volumeName, MountPath: mountPath, ReadOnly: true}},
				SecurityContext:          restricted(),
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
			Volumes: append([]corev1.Volume{{
				Name:         volumeName,
				VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources}},
			}}, pod.ExtraVolumes...),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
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

// checkMemory catches 512m for 512Mi, which Kubernetes takes, and then cannot start a pod with.
func checkMemory(resources corev1.ResourceRequirements) error {
	if limit := resources.Limits.Memory(); !limit.IsZero() && limit.Value() < leastMemory {
		return findingf(v1alpha1.ReasonInvalidSpec,
			"resources.limits.memory is %s, less than the %dMi that a pod needs to start; mebibytes are written Mi", limit, leastMemory>>20)
	}
	return nil
}

// fileVariable points a variable at the mounted file of the same name.
func fileVariable(name string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, Value: path.Join(mountPath, name)}
}

func restricted() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}
