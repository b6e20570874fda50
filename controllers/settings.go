package controllers

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	// refreshAnnotation changes only to make the kubelet look again.
	refreshAnnotation = "tidewire.dev/refresh"
	refreshInterval   = 3 * time.Second
)

// settingsVersion names what relays should be running with.
type settingsVersion struct {
	// file names the config file, mounts the set of Secret keys, and revision the contents of both.
	file, mounts, revision string
}

// loadedBy is true once the relay has read these settings, whether it took or refused them.
func (v settingsVersion) loadedBy(r relay) bool {
	return r.report != nil && r.report.Config.Revision == v.revision && (r.report.Config.Digest == v.file || r.report.Config.Error != "")
}

// applySettings writes the ConfigMap, once the Secrets that belong with it exist.
func (p *reconciliation) applySettings(ctx context.Context) error {
	// The schema does not check this, because a rule there would also refuse to scale objects that were stored before it.
	if err := p.desired.Config.CheckStreamKey(); err != nil && p.cluster.Spec.Auth.StreamKeySecretRef != nil {
		return stall.because(v1alpha1.ReasonInvalidSpec, "%v", err)
	}
	secrets, file := resources.RelaySecrets(p.cluster), []byte(p.desired.ConfigMap.Data[resources.ConfigFile])
	versions, err := p.secretVersions(ctx, secrets)
	if err != nil {
		return err
	}
	if _, err = p.apply(ctx, p.desired.ConfigMap); err == nil {
		p.settings = settingsVersion{file: config.Digest(file), mounts: resources.Digest(secrets), revision: resources.Digest(file, versions)}
	}
	return err
}

// refreshPods gets new settings into running pods. The kubelet rewrites a pod's volumes about once a minute,
// but at once when the pod changes. Its copy of a ConfigMap or Secret may be a moment behind ours,
// so a pod is annotated until its relay has read the settings, and once more after that.
func (p *reconciliation) refreshPods(ctx context.Context) error {
	for _, relay := range p.serving() {
		refresh := relay.Annotations[refreshAnnotation]
		if p.settings.loadedBy(relay) {
			refresh = p.settings.revision
		} else if relay.report != nil {
			refresh = time.Now().UTC().Truncate(refreshInterval).Format(time.RFC3339)
			p.recheckWithin(refreshInterval)
		}
		if err := p.annotate(ctx, relay.Pod, map[string]string{resources.RevisionAnnotation: p.settings.revision, refreshAnnotation: refresh}); err != nil {
			return err
		}
	}
	return nil
}

// annotate sends no request if the pod has these annotations already.
func (p *reconciliation) annotate(ctx context.Context, pod *corev1.Pod, annotations map[string]string) error {
	changed := pod.DeepCopy()
	changed.Annotations = labels.Merge(pod.Annotations, annotations)
	if maps.Equal(changed.Annotations, pod.Annotations) {
		return nil
	}
	if err := p.client.Patch(ctx, changed, client.MergeFrom(pod)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("annotating pod %s: %w", pod.Name, err)
	}
	return nil
}

// secretDigests is all that the operator keeps of a Secret.
type secretDigests struct {
	resourceVersion string
	// byKey has a digest for each key that has a value. The salt is the Secret's UID, which is never published.
	byKey map[string]string
	// sqlite lists the keys whose value is a SQLite URL.
	sqlite []string
}

func secretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}

// secretVersions checks that each file will have contents that pods can use, and returns their digests.
func (p *reconciliation) secretVersions(ctx context.Context, files []resources.SecretFile) (versions []string, _ error) {
	for _, file := range files {
		secret, err := p.readSecret(ctx, file.Name, fmt.Sprintf("with the key %q", file.Key))
		switch {
		case err != nil:
			return nil, err
		case secret.byKey[file.Key] == "":
			return nil, wait.because(v1alpha1.ReasonSecretMissing, "Secret %q has no value for the key %q; add one, or name one of %q",
				file.Name, file.Key, slices.Sorted(maps.Keys(secret.byKey)))
		case file.Variable == config.DatabaseURLVar+config.FileSuffix && slices.Contains(secret.sqlite, file.Key):
			return nil, stall.because(string(status.DatabaseUnsupported), "the key %q of Secret %q names a SQLite file, which pods cannot share with the app: "+
				"use PostgreSQL or MySQL, or run tidewire serve on the app's host", file.Key, file.Name)
		}
		versions = append(versions, secret.byKey[file.Key])
	}
	return versions, nil
}

// requireVolumeSecrets reports a missing Secret at once. A pod would wait for it, and say so only in its events.
func (p *reconciliation) requireVolumeSecrets(ctx context.Context) error {
	for _, volume := range p.cluster.Spec.Pod.ExtraVolumes {
		if volume.Secret != nil && !ptr.Deref(volume.Secret.Optional, false) {
			if _, err := p.readSecret(ctx, volume.Secret.SecretName, fmt.Sprintf("for the volume %q", volume.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// readSecret returns a digest of each value. It asks the API server only when the watched metadata shows a new version.
func (p *reconciliation) readSecret(ctx context.Context, name, purpose string) (secretDigests, error) {
	key, metadata, secret := client.ObjectKey{Namespace: p.cluster.Namespace, Name: name}, secretMetadata(), &corev1.Secret{}
	err := p.client.Get(ctx, key, metadata)
	if known := p.state.secrets[name]; err == nil && known.resourceVersion == metadata.ResourceVersion {
		return known, nil
	} else if err == nil {
		err = p.uncached.Get(ctx, key, secret)
	}
	if apierrors.IsNotFound(err) {
		return secretDigests{}, wait.because(v1alpha1.ReasonSecretMissing, "Secret %q does not exist; create it %s", name, purpose)
	} else if err != nil {
		return secretDigests{}, fmt.Errorf("reading Secret %q: %w", name, err)
	}
	digests := secretDigests{resourceVersion: secret.ResourceVersion, byKey: map[string]string{}}
	for key, value := range secret.Data {
		text := string(bytes.TrimSpace(value))
		if text != "" {
			digests.byKey[key] = resources.Digest(secret.UID, value)
		}
		if config.SQLiteURL.MatchString(config.Unquote(text)) {
			digests.sqlite = append(digests.sqlite, key)
		}
	}
	p.state.secrets[name] = digests
	return digests, nil
}
