package resources

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

// RenderConfig writes the relay's file, and checks it with the relay's own parser.
func RenderConfig(spec v1alpha1.RealtimeClusterSpec) ([]byte, config.Config, error) {
	auth, database := spec.Auth, spec.Database
	auth.StreamKeySecretRef, auth.PublishKeySecretRef, auth.JWTKeySecretRef = nil, nil, nil
	sections := map[string]any{
		"database": config.Database{
			Adapter: database.Adapter, Host: database.Host, Port: int(database.Port), Name: database.Name, Username: database.Username,
			Schema: database.Schema, Table: database.Table,
		},
		"tuning":  spec.Tuning,
		"drain":   spec.Drain,
		"auth":    auth,
		"limits":  spec.Limits,
		"console": spec.Console,
	}
	if spec.Watch != nil {
		sections["watch"] = spec.Watch
	}
	if spec.Rails != nil {
		rails := *spec.Rails
		rails.RPCKeySecretRef = nil
		sections["rails"] = rails
	}
	file, err := yaml.Marshal(sections)
	if err != nil {
		return nil, config.Config{}, err
	}
	parsed, err := config.Parse(file)
	return file, parsed, err
}

// fitDrain caps drain.window at the shortest window for which a running pod was made. Old pods read
// the same config file as new ones, and a longer drain would outlast their grace period.
func fitDrain(spec v1alpha1.RealtimeClusterSpec, window time.Duration, pods []corev1.Pod) v1alpha1.RealtimeClusterSpec {
	// A pod spends the delay in its preStop hook, so the relay must not wait for it again.
	spec.Drain.Delay = ""
	for _, pod := range pods {
		allowed, err := time.ParseDuration(pod.Annotations[windowAnnotation])
		if err == nil && allowed >= 0 && allowed < window {
			window, spec.Drain.Window = allowed, v1alpha1.Duration(allowed.String())
		}
	}
	return spec
}

func buildConfigMap(cluster *v1alpha1.RealtimeCluster, file []byte) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: childMeta(cluster, Relay),
		Data:       map[string]string{ConfigFile: string(file)},
	}
}
