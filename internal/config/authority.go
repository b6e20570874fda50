package config

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/tidewire/tidewire/internal/status"
)

func lookupAppCA() (string, error) {
	certificates, err := Lookup(AppCAVar)
	if certificates != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(certificates)) {
		return "", status.Problemf(status.InvalidConfig,
			"%s holds no certificate: give the authority's in PEM, or name its file in %[1]s%s", AppCAVar, FileSuffix)
	}
	return certificates, err
}

// AppTLS is for connections to the app. It trusts the system's authorities, and those in AppCA.
func (s *Settings) AppTLS() *tls.Config {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(s.AppCA))
	return &tls.Config{RootCAs: roots}
}
