package resources

import (
	"cmp"
	"path"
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
		env = append(env, corev1.EnvVar{Name: "GOMEMLIMIT", Value: strconv.FormatInt(limit/100*config.MemoryPercent, 10)})
	}
	for i := range pod.ExtraContainers {
		sidecar := &pod.ExtraContainers[i]
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		sidecar.SecurityContext = cmp.Or(sidecar.SecurityContext, restricted())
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
				Env:                      env,
				Resources:                spec.Resources,
				VolumeMounts:             []corev1.VolumeMount{{Name: volumeName, MountPath: MountPath, ReadOnly: true}},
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

// SecretFile is one Secret key, mounted as a file that Variable names.
type SecretFile struct {
	v1alpha1.SecretKeyRef
	Variable string
}

func databaseSecrets(url v1alpha1.SecretKeyRef, tls v1alpha1.DatabaseTLS) []SecretFile {
	files := []SecretFile{{url, config.DatabaseURLVar + config.FileSuffix}}
	if tls.CASecretRef != nil {
		files = append(files, SecretFile{*tls.CASecretRef, "PGSSLROOTCERT"})
	}
	if cert := tls.ClientCertSecretRef; cert != nil {
		files = append(files,
			SecretFile{v1alpha1.SecretKeyRef{Name: cert.Name, Key: corev1.TLSCertKey}, "PGSSLCERT"},
			SecretFile{v1alpha1.SecretKeyRef{Name: cert.Name, Key: corev1.TLSPrivateKeyKey}, "PGSSLKEY"})
	}
	return files
}

func MigrationSecrets(cluster *v1alpha1.RealtimeCluster) []SecretFile {
	database := cluster.Spec.Database
	if database.MigrationURLSecretRef != nil {
		return databaseSecrets(*database.MigrationURLSecretRef, database.TLS)
	}
	return databaseSecrets(database.URLSecretRef, database.TLS)
}

func RelaySecrets(cluster *v1alpha1.RealtimeCluster) []SecretFile {
	spec := cluster.Spec
	files := databaseSecrets(spec.Database.URLSecretRef, spec.Database.TLS)
	addKey := func(ref *v1alpha1.SecretKeyRef, variable string) {
		if ref != nil {
			files = append(files, SecretFile{*ref, variable + config.FileSuffix})
		}
	}
	addKey(spec.Auth.StreamKeySecretRef, config.StreamKeyVar)
	addKey(spec.Auth.PublishKeySecretRef, config.PublishKeyVar)
	addKey(spec.Auth.JWTKeySecretRef, config.JWTKeyVar)
	if spec.Rails != nil {
		addKey(spec.Rails.RPCKeySecretRef, config.RPCKeyVar)
	}
	return files
}
