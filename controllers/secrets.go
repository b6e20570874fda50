package controllers

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

// secretFile is one Secret key, mounted as a file that Variable names.
type secretFile struct {
	v1alpha1.SecretKeyRef
	Variable string
}

func databaseSecrets(url v1alpha1.SecretKeyRef, tls v1alpha1.DatabaseTLS) []secretFile {
	files := []secretFile{{url, config.DatabaseURLVar + config.FileSuffix}}
	if tls.CASecretRef != nil {
		files = append(files, secretFile{*tls.CASecretRef, "PGSSLROOTCERT"})
	}
	if cert := tls.ClientCertSecretRef; cert != nil {
		files = append(files,
			secretFile{v1alpha1.SecretKeyRef{Name: cert.Name, Key: corev1.TLSCertKey}, "PGSSLCERT"},
			secretFile{v1alpha1.SecretKeyRef{Name: cert.Name, Key: corev1.TLSPrivateKeyKey}, "PGSSLKEY"})
	}
	return files
}

func migrationSecrets(cluster *v1alpha1.RealtimeCluster) []secretFile {
	database := cluster.Spec.Database
	if database.MigrationURLSecretRef != nil {
		return databaseSecrets(*database.MigrationURLSecretRef, database.TLS)
	}
	return databaseSecrets(database.URLSecretRef, database.TLS)
}

func relaySecrets(cluster *v1alpha1.RealtimeCluster) []secretFile {
	spec := cluster.Spec
	files := databaseSecrets(spec.Database.URLSecretRef, spec.Database.TLS)
	addKey := func(ref *v1alpha1.SecretKeyRef, variable string) {
		if ref != nil {
			files = append(files, secretFile{*ref, variable + config.FileSuffix})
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

func allSecrets(cluster *v1alpha1.RealtimeCluster) []secretFile {
	return slices.Concat(relaySecrets(cluster), migrationSecrets(cluster))
}

// secretOutline is all that the operator keeps of a Secret.
type secretOutline struct {
	resourceVersion string
	// versions has a digest for each key that has a value. Its salt, the Secret's UID, is not published with it.
	versions map[string]string
}

func secretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}

// secretVersions checks that each file will have contents, and returns their versions.
func (p *pass) secretVersions(ctx context.Context, files []secretFile) ([]string, error) {
	var versions []string
	for _, file := range files {
		outline, err := p.outlineSecret(ctx, file.Name)
		switch {
		case apierrors.IsNotFound(err):
			return nil, findingf(v1alpha1.ReasonSecretMissing, "Secret %q does not exist; create it with the key %q", file.Name, file.Key)
		case err != nil:
			return nil, fmt.Errorf("reading Secret %q: %w", file.Name, err)
		case outline.versions[file.Key] == "":
			return nil, findingf(v1alpha1.ReasonSecretMissing, "Secret %q has no value for the key %q; add one, or name one of %q",
				file.Name, file.Key, slices.Sorted(maps.Keys(outline.versions)))
		}
		versions = append(versions, outline.versions[file.Key])
	}
	return versions, nil
}

// requireVolumeSecrets checks the Secrets that a pod would otherwise wait for in silence.
func (p *pass) requireVolumeSecrets(ctx context.Context) error {
	for _, volume := range p.cluster.Spec.Pod.ExtraVolumes {
		if volume.Secret == nil || ptr.Deref(volume.Secret.Optional, false) {
			continue
		}
		err := p.client.Get(ctx, client.ObjectKey{Namespace: p.cluster.Namespace, Name: volume.Secret.SecretName}, secretMetadata())
		if apierrors.IsNotFound(err) {
			return findingf(v1alpha1.ReasonSecretMissing, "Secret %q does not exist; create it for the volume %q", volume.Secret.SecretName, volume.Name)
		} else if err != nil {
			return fmt.Errorf("reading Secret %q: %w", volume.Secret.SecretName, err)
		}
	}
	return nil
}

// outlineSecret reads a Secret only when the watch on its metadata shows a new version.
func (p *pass) outlineSecret(ctx context.Context, name string) (secretOutline, error) {
	key, metadata := client.ObjectKey{Namespace: p.cluster.Namespace, Name: name}, secretMetadata()
	if err := p.client.Get(ctx, key, metadata); err != nil {
		return secretOutline{}, err
	}
	if known := p.memory.secrets[name]; known.resourceVersion == metadata.ResourceVersion {
		return known, nil
	}
	var secret corev1.Secret
	if err := p.uncached.Get(ctx, key, &secret); err != nil {
		return secretOutline{}, err
	}
	outline := secretOutline{resourceVersion: secret.ResourceVersion, versions: map[string]string{}}
	for key, value := range secret.Data {
		if len(bytes.TrimSpace(value)) > 0 {
			outline.versions[key] = digest(secret.UID, value)
		}
	}
	p.memory.secrets[name] = outline
	return outline, nil
}
