package controllers

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

// renderConfig writes the relay's file, and checks it with the relay's own parser.
func renderConfig(spec v1alpha1.RealtimeClusterSpec) ([]byte, config.Config, error) {
	auth := spec.Auth
	auth.StreamKeySecretRef, auth.PublishKeySecretRef, auth.JWTKeySecretRef = nil, nil, nil
	sections := map[string]any{
		"database": config.Database{Schema: spec.Database.Schema, Table: spec.Database.Table},
		"tuning":   spec.Tuning,
		"drain":    spec.Drain,
		"auth":     auth,
		"limits":   spec.Limits,
		"console":  spec.Console,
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
	if err != nil {
		return nil, config.Config{}, findingf(v1alpha1.ReasonInvalidSpec, "%v; correct the spec", err)
	}
	return file, parsed, nil
}

// checkStreamKey refuses what every relay would. The schema does not, because a rule there
// would also refuse to scale the objects that were stored before it.
func checkStreamKey(spec v1alpha1.RealtimeClusterSpec, parsed config.Config) error {
	if err := parsed.CheckStreamKey(); err != nil && spec.Auth.StreamKeySecretRef != nil {
		return findingf(v1alpha1.ReasonInvalidSpec, "%v", err)
	}
	return nil
}

// fitDrain holds a longer window back until the pods made for a shorter one are gone.
// They would read it too, and be killed at the end of their grace period.
func fitDrain(spec v1alpha1.RealtimeClusterSpec, window time.Duration, pods []corev1.Pod) v1alpha1.RealtimeClusterSpec {
	for _, pod := range pods {
		allowed, err := time.ParseDuration(pod.Annotations[windowAnnotation])
		if err == nil && allowed >= 0 && allowed < window {
			window, spec.Drain.Window = allowed, v1alpha1.Duration(allowed.String())
		}
	}
	return spec
}
