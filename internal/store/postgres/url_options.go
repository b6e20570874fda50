package postgres

import (
	"context"
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

// An app's URL carries options for its own driver and its host, and there is no end to them. So, like Rails,
// a relay ignores the options that it does not know. It first translates those that have a meaning here,
// and refuses any other that seems to say where to connect, as whom, or how safely.

// serverSettingsText lists what "postgres --describe-config" says that a session may set.
//
//go:embed server_settings.txt
var serverSettingsText string

var serverSettings = append(strings.Fields(serverSettingsText), "options", "application_name", "role")

// synonyms turns other drivers' options into libpq's. A key is a whole option, or else a name with its =.
var synonyms = map[string]string{
	"ssl=true": "sslmode=require", "ssl=1": "sslmode=require", "ssl=false": "sslmode=disable", "ssl=0": "sslmode=disable",
	"ssl=no-verify": "sslmode=require", "sslmode=no-verify": "sslmode=require", "ssl=": "sslmode=",
	"sslaccept=strict": "sslmode=verify-full", "sslaccept=accept_invalid_certs": "",
	"username=": "user=", "socket=": "host=", "channelBinding=": "channel_binding=", "ApplicationName=": "application_name=",
	// These ask for nothing that a relay does not do anyway.
	"gssencmode=disable": "", "gssencmode=prefer": "", "ssl_min_protocol_version=TLSv1.2": "",
}

// searchPathOptions are Rails', JDBC's and Knex's names for search_path.
var searchPathOptions = []string{"schema_search_path", "schema_order", "currentSchema", "searchPath"}

var (
	weightyOption  = regexp.MustCompile(`(?i)ssl|tls|gss|krb|auth|cert|crypt|secur|verif|require|binding|token|key$|passw|^user|^host|socket|^db_?name|^replication|read_?only`)
	harmlessOption = regexp.MustCompile(`(?i)timeout$|^sslcompression$|^gssencmode$`)
)

// looseValue encodes what other drivers take in a value, and libpq does not.
var looseValue = strings.NewReplacer("=", "%3D", " ", "%20", "-c+", "-c%20")

// translateOptions rewrites a URL's query as a list of libpq's options. It drops those with no value, as Rails does.
func translateOptions(query string) (options []string) {
	var strict []string
	for option := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(option, "=")
		value = looseValue.Replace(value)
		option = name + "=" + value
		translated, known := synonyms[option]
		if renamed, ok := synonyms[name+"="]; ok && !known {
			translated = renamed + value
		} else if !known {
			translated = option
		}
		// Of two values for sslmode, the last one counts.
		switch {
		case value == "" || translated == "":
		case name == "ssl":
			options = slices.Insert(options, 0, translated)
		case name == "sslaccept":
			strict = append(strict, translated)
		default:
			options = append(options, translated)
		}
	}
	return append(options, strict...)
}

// sortOptions decides on the options that pgx did not know, all of which it would send to the server.
func sortOptions(conn *pgx.ConnConfig) error {
	for _, name := range slices.Sorted(maps.Keys(conn.RuntimeParams)) {
		value := conn.RuntimeParams[name]
		// The server takes any name with a dot, as an app's or an extension's own setting. ssl.ca and its like are Node's.
		if slices.Contains(serverSettings, strings.ToLower(name)) || strings.Contains(name, ".") && !strings.HasPrefix(name, "ssl.") {
			continue
		}
		delete(conn.RuntimeParams, name)
		switch {
		case slices.Contains(searchPathOptions, name):
			conn.AfterConnect = setSearchPath(value)
		case name == "schema": // Prisma's is one exact name.
			conn.AfterConnect = setSearchPath(pgx.Identifier{value}.Sanitize())
		case weightyOption.MatchString(name) && (!harmlessOption.MatchString(name) || value == "require"):
			return status.Problemf(status.InvalidDatabaseURL,
				"%s has the option %.64q, which Tidewire cannot honour and which may be unsafe to ignore: remove that option", config.DatabaseURLVar, name)
		}
	}
	return nil
}

// setSearchPath does as the app's driver does. PgBouncer would refuse search_path at the start of a connection.
func setSearchPath(path string) pgconn.AfterConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		return conn.ExecParams(ctx, `select set_config('search_path', $1, false)`, [][]byte{[]byte(path)}, nil, nil, nil).Read().Err
	}
}
