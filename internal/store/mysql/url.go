package mysql

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	connectTimeout = 4 * time.Second
	exampleURL     = "mysql2://user:password@host:3306/database"
)

var errMalformedURL = badURL(
	"is not a MySQL URL such as %s: check its port, and percent-encode @ / ? # %% in the password", exampleURL)

func badURL(format string, args ...any) error {
	return status.Problemf(status.InvalidDatabaseURL, config.DatabaseURLVar+" "+format, args...)
}

// options are a URL's query. Drivers write one name as ssl_ca, ssl-ca or sslCa, so a key is in lower case, with no _ or -.
type options map[string]string

var withoutDashes = strings.NewReplacer("_", "", "-", "")

func plainName(name string) string { return strings.ToLower(withoutDashes.Replace(name)) }

// take removes options that mean the same, and returns the first that has a value.
func (o options) take(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, o[name])
		delete(o, name)
	}
	return value
}

// Like Rails, a relay ignores the options that it does not know, such as pool and encoding. But it refuses
// one that seems to say where to connect, as whom, or how safely.
var (
	weightyOption  = regexp.MustCompile(`ssl|tls|auth|cert|crypt|secur|verif|require|token|key$|passw|^user|^host|socket|^default(file|group)`)
	harmlessOption = regexp.MustCompile(`timeout$|^secureauth$|^getserverpublickey$`)
)

// parseURL reads a URL as Rails does, where an option overrides the part of the same name.
// It quotes nothing from a malformed URL, since any part of one may be the password.
func parseURL(text string) (*driver.Config, error) {
	parsed, err := url.Parse(config.Unquote(text))
	// An @ or a # after the host is what is left of a password that has a bare / ? or #.
	if err != nil || parsed.Opaque != "" || strings.Contains(text, "#") || strings.Contains(parsed.EscapedPath(), "@") {
		return nil, errMalformedURL
	}
	given, err := parseOptions(parsed.RawQuery)
	if err != nil {
		return nil, err
	}
	password, _ := parsed.User.Password()
	host := cmp.Or(given.take("host"), parsed.Hostname(), "localhost")
	port := cmp.Or(given.take("port"), parsed.Port(), "3306")
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return nil, errMalformedURL
	}

	settings := driver.NewConfig()
	settings.Net, settings.Addr, settings.Timeout = "tcp", net.JoinHostPort(host, port), connectTimeout
	// The mysql2 gem takes the socket only for localhost, and Trilogy always does.
	if socket := given.take("socket", "socketpath"); socket != "" && (host == "localhost" || parsed.Scheme != "mysql2") {
		settings.Net, settings.Addr = "unix", socket
	}
	settings.User = cmp.Or(given.take("username", "user"), parsed.User.Username(), "root")
	settings.Passwd = cmp.Or(given.take("password"), password)
	if settings.DBName = cmp.Or(given.take("database"), strings.TrimPrefix(parsed.Path, "/")); settings.DBName == "" {
		return nil, badURL("names no database: it should look like %s, with @ / ? # %% in the password percent-encoded", exampleURL)
	}
	if err := configureTLS(settings, host, given); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if weightyOption.MatchString(name) && !harmlessOption.MatchString(name) {
			return nil, badURL("has the option %.64q, which Tidewire cannot honour and which may be unsafe to ignore: remove that option", name)
		}
	}
	return settings, nil
}

// parseOptions drops the options that have no value and leaves a + as it is, as Rails does.
// Outside the login's options, a bare @ is the end of a password that has a bare ?.
func parseOptions(query string) (options, error) {
	given := options{}
	for option := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(option, "=")
		value, err := url.PathUnescape(value)
		if err != nil || strings.Contains(option, "@") && !slices.Contains([]string{"user", "username", "password"}, name) {
			return nil, errMalformedURL
		}
		if value != "" {
			given[plainName(name)] = value
		}
	}
	return given, nil
}
