package mysql

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

// sslMode is how much a connection asks of TLS. Each mode asks more than the one before.
type sslMode int

const (
	disabled sslMode = iota + 1
	preferred
	required
	verifyCA
	verifyIdentity
)

// sslModes has the ways in which drivers ask for each mode, as plainName writes them.
var sslModes = map[string]sslMode{
	"sslmode=disabled": disabled, "sslmode=disable": disabled, "ssl=false": disabled, "ssl=0": disabled,
	"sslmode=preferred": preferred, "sslmode=prefer": preferred, "sslverify=false": preferred,
	"sslmode=required": required, "sslmode=require": required, "ssl=true": required, "ssl=1": required,
	"sslaccept=acceptinvalidcerts": required, "sslmode=verifyca": verifyCA,
	"sslmode=verifyidentity": verifyIdentity, "sslmode=verifyfull": verifyIdentity,
	"sslverify=true": verifyIdentity, "sslverify=1": verifyIdentity, "sslaccept=strict": verifyIdentity,
}

// takeMode returns the strictest mode that the options ask for, or 0.
func takeMode(given options) (mode sslMode, err error) {
	for _, name := range []string{"sslmode", "ssl", "sslverify", "sslaccept"} {
		value := given.take(name)
		if value == "" {
			continue
		}
		// Rails also takes the constant's whole name, as in SSL_MODE_REQUIRED.
		asked, known := sslModes[name+"="+strings.TrimPrefix(plainName(value), "sslmode")]
		if !known {
			return 0, badURL("has a value for the option %q that cannot be used: "+
				"set ssl_mode to disabled, preferred, required, verify_ca or verify_identity", name)
		}
		mode = max(mode, asked)
	}
	return mode, nil
}

// configureTLS takes the options about TLS. The operator hands over database.tls in libpq's variables, whatever the database.
func configureTLS(settings *driver.Config, host string, given options) error {
	mode, err := takeMode(given)
	if err != nil {
		return err
	}
	authority, authorities := given.take("sslca"), given.take("sslcapath")
	certificate, key := cmp.Or(given.take("sslcert"), os.Getenv("PGSSLCERT")), cmp.Or(given.take("sslkey"), os.Getenv("PGSSLKEY"))
	cleartext := given.take("enablecleartextplugin") == "true"
	if authority != "" || authorities != "" {
		mode = cmp.Or(mode, verifyCA)
	} else if authority = os.Getenv("PGSSLROOTCERT"); authority != "" {
		mode = cmp.Or(mode, verifyIdentity)
	}
	if mode = cmp.Or(mode, preferred); mode == disabled || mode == preferred && settings.Net == "unix" {
		return nil
	}

	settings.AllowFallbackToPlaintext = mode == preferred
	settings.AllowCleartextPasswords = cleartext && mode >= required
	settings.TLS = &tls.Config{ServerName: host, InsecureSkipVerify: mode < verifyIdentity}
	if settings.TLS.RootCAs, err = readAuthorities(authority, authorities); err != nil {
		return err
	}
	if mode == verifyCA {
		settings.TLS.VerifyConnection = verifyChain(settings.TLS.RootCAs)
	}
	if certificate != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return badURL("has an sslcert and an sslkey that cannot be used: %v", err)
		}
		settings.TLS.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// readAuthorities returns nil, which stands for the system's, if it is given neither a file nor a directory.
func readAuthorities(file, directory string) (*x509.CertPool, error) {
	if file == "" && directory == "" {
		return nil, nil
	}
	files := []string{file}
	if directory != "" {
		inside, _ := filepath.Glob(filepath.Join(directory, "*"))
		files = append(files, inside...)
	}
	pool, found := x509.NewCertPool(), false
	for _, path := range files {
		text, _ := os.ReadFile(path) // A directory may hold other things too.
		found = pool.AppendCertsFromPEM(text) || found
	}
	if !found {
		return nil, badURL("needs a CA certificate in PEM, and none can be read from %q", cmp.Or(file, directory))
	}
	return pool, nil
}

// verifyChain checks who signed the server's certificate, but not the name in it.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		intermediates := x509.NewCertPool()
		for _, certificate := range state.PeerCertificates[1:] {
			intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
		return err
	}
}
