package postgres

import (
	"context"
	"errors"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

const connectTimeout = 4 * time.Second

// driverParameters only tune an app's own driver. The server would refuse them.
var driverParameters = []string{
	"pool", "max_connections", "min_connections", "checkout_timeout", "reaping_frequency", "idle_timeout", "timeout",
	"encoding", "prepared_statements", "statement_limit", "advisory_locks", "pgbouncer", "connection_limit",
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "fallback_application_name", "sslcompression",
}

// splitPassword finds an @ past the end of a URL's host, other than in an option's value: the password has a bare / ? or #.
var splitPassword = regexp.MustCompile(`^[^/]*//[^/?#]*(/[^?]*|(/[^?]*)?\?([^#]*&)?[^=&]*|[^#]*#.*)@`)

func newPool(url string, size int32) (*pgxpool.Pool, error) {
	settings, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	settings.MaxConns = size
	settings.MaxConnIdleTime = time.Minute
	// The CA file is read when the URL is parsed, and may since have been renewed. A bad one leaves the first in force.
	settings.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		if fresh, err := parseURL(url); err == nil {
			*conn = *fresh.ConnConfig
		}
		return nil
	}
	return pgxpool.NewWithConfig(context.Background(), settings)
}

func adapt(conn *pgx.ConnConfig) {
	// Named statements do not survive PgBouncer's transaction mode.
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	// Of several hosts in a URL, only the primary will do.
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = requirePrimary
	}
	for _, name := range driverParameters {
		delete(conn.RuntimeParams, name)
	}
	if conn.RuntimeParams["gssencmode"] != "require" {
		delete(conn.RuntimeParams, "gssencmode")
	}
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "tidewire"
	}
}

func requirePrimary(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" {
		return errReadOnly
	}
	return nil
}

// parseURL quotes nothing from a malformed URL, since any part of one may be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	const example = "postgres://user:password@host:5432/database"
	if url == "" {
		return nil, status.Problemf(status.InvalidDatabaseURL, "%s is not set: give a URL such as %s", config.DatabaseURLVar, example)
	}
	settings, err := pgxpool.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, status.Problemf(status.InvalidDatabaseURL, "%s names a file that cannot be read: %v", config.DatabaseURLVar, file)
	}
	// Only the inner error is sure to quote nothing.
	if err != nil && strings.Contains(err.Error(), "failed to configure TLS") {
		return nil, status.Problemf(status.InvalidDatabaseURL,
			"the TLS options of %s cannot be used: %v; check sslmode, and that each certificate and key is PEM", config.DatabaseURLVar, errors.Unwrap(err))
	}
	scheme, _, isURL := strings.Cut(url, "://")
	// In keyword form a value may hold ://, but not as in a pasted line of a .env file.
	keywords := strings.Contains(scheme, "=") && !strings.HasSuffix(strings.TrimSuffix(scheme, "ql"), "postgres")
	foreign := isURL && scheme != "postgres" && scheme != "postgresql" && !keywords
	if err != nil || foreign || isURL && splitPassword.MatchString(url) || strings.Contains(settings.ConnConfig.Host, "@") {
		return nil, status.Problemf(status.InvalidDatabaseURL,
			"%s is not a PostgreSQL URL such as %s: check its scheme, port and options, and percent-encode @ / ? # %% in the password",
			config.DatabaseURLVar, example)
	}
	adapt(settings.ConnConfig)
	return settings, nil
}
