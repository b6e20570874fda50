package resources

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

// SecretFile is one Secret key, mounted as a file that Variable names.
type SecretFile struct {
	v1alpha1.SecretKeyRef
	Variable string
}

// secretFile returns the file for an optional reference: one, or none.
func secretFile(ref *v1alpha1.SecretKeyRef, variable string) []SecretFile {
	if ref == nil {
		return nil
	}
	return []SecretFile{{*ref, variable}}
}

func databaseSecrets(database v1alpha1.Database) []SecretFile {
	files := slices.Concat(
		secretFile(database.URLSecretRef, config.DatabaseURLVar+config.FileSuffix),
		secretFile(database.UsernameSecretRef, config.DatabaseUsernameVar+config.FileSuffix),
		secretFile(database.PasswordSecretRef, config.DatabasePasswordVar+config.FileSuffix),
		secretFile(database.TLS.CASecretRef, "PGSSLROOTCERT"))
	if cert := database.TLS.ClientCertSecretRef; cert != nil {
		files = append(files,
			SecretFile{v1alpha1.SecretKeyRef{Name: cert.Name, Key: corev1.TLSCertKey}, "PGSSLCERT"},
			SecretFile{v1alpha1.SecretKeyRef{Name: cert.Name, Key: corev1.TLSPrivateKeyKey}, "PGSSLKEY"})
	}
	return files
}

// MigrationSecrets lists what the migration's pod mounts.
func MigrationSecrets(cluster *v1alpha1.RealtimeCluster) []SecretFile {
	database := cluster.Spec.Database
	if database.MigrationURLSecretRef != nil {
		database = v1alpha1.Database{URLSecretRef: database.MigrationURLSecretRef, TLS: database.TLS}
	}
	return databaseSecrets(database)
}

// RelaySecrets lists what a relay's pod mounts.
func RelaySecrets(cluster *v1alpha1.RealtimeCluster) []SecretFile {
	auth, rails := cluster.Spec.Auth, ptr.Deref(cluster.Spec.Rails, v1alpha1.Rails{})
	return slices.Concat(
		databaseSecrets(cluster.Spec.Database),
		secretFile(auth.StreamKeySecretRef, config.StreamKeyVar+config.FileSuffix),
		secretFile(auth.PublishKeySecretRef, config.PublishKeyVar+config.FileSuffix),
		secretFile(auth.JWTKeySecretRef, config.JWTKeyVar+config.FileSuffix),
		secretFile(rails.RPCKeySecretRef, config.RPCKeyVar+config.FileSuffix),
		secretFile(cluster.Spec.App.CASecretRef, config.AppCAVar+config.FileSuffix))
}
