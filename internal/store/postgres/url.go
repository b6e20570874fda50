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

// scheme matches the start of any URL, and postgresScheme the names that drivers and frameworks have for PostgreSQL.
var (
	scheme         = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+:_-]{0,31})://`)
	postgresScheme = regexp.MustCompile(`(?i)^(jdbc:)?(postgres|postgresql|postgis|pgsql|pg|ecto)([+_-]\w+)?$`)
)

// splitPassword finds an @ past the end of a URL's host, other than in an option's value: the password has a bare / ? or #.
var splitPassword = regexp.MustCompile(`^[^/]*//[^/?#]*(/[^?]*|(/[^?]*)?\?([^#]*&)?[^=&]*|[^#]*#.*)@`)

var userAndPassword = regexp.MustCompile(`^[^/]*@`)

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
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "tidewire"
	}
}

// requirePrimary asks the server, because PgBouncer goes on reporting the in_hot_standby that it first saw.
func requirePrimary(ctx context.Context, conn *pgconn.PgConn) error {
	results, err := conn.Exec(ctx, "select where pg_is_in_recovery()").ReadAll()
	if err == nil && results[0].CommandTag.RowsAffected() > 0 {
		return errReadOnly
	}
	return err
}

const exampleURL = "postgres://user:password@host:5432/database"

var errMalformedURL = status.Problemf(status.InvalidDatabaseURL,
	"%s is not a PostgreSQL URL such as %s: check its scheme and port, and percent-encode @ / ? # %% in the password",
	config.DatabaseURLVar, exampleURL)

// parseURL quotes nothing from a malformed URL, since any part of one may be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	url, options, err := toLibpq(url)
	if err != nil {
		return nil, err
	}
	settings, err := pgxpool.ParseConfig(withOptions(url, options...))
	if err != nil {
		return nil, explainURL(url, options, err)
	}
	if strings.Contains(settings.ConnConfig.Host, "@") {
		return nil, errMalformedURL
	}
	if err := sortOptions(settings.ConnConfig); err != nil {
		return nil, err
	}
	adapt(settings.ConnConfig)
	return settings, nil
}

// toLibpq splits an app's URL into libpq's form of it and its options. It leaves libpq's keyword form whole.
func toLibpq(url string) (base string, options []string, err error) {
	url = config.Unquote(url)
	start := scheme.FindStringSubmatch(url)
	before, _, hasSlashes := strings.Cut(url, "://")
	switch {
	case url == "":
		return "", nil, status.Problemf(status.InvalidDatabaseURL, "%s is not set: give a URL such as %s, or sqlite3:tidewire.sqlite3 for a file", config.DatabaseURLVar, exampleURL)
	case start == nil:
		// In keyword form a value may hold ://, but not as in a pasted line of a .env file.
		if keyword, value, _ := strings.Cut(before, "="); hasSlashes && (keyword == before || postgresScheme.MatchString(strings.Trim(value, `"'`))) {
			return "", nil, errMalformedURL
		}
		return url, nil, nil
	case !postgresScheme.MatchString(start[1]):
		return "", nil, status.Problemf(status.InvalidDatabaseURL,
			"%s is not a PostgreSQL URL: its scheme is %s, and it should look like %s", config.DatabaseURLVar, start[1], exampleURL)
	case splitPassword.MatchString(url):
		return "", nil, errMalformedURL
	}
	url = url[len(start[0]):]
	login := userAndPassword.FindString(url)
	place, query, _ := strings.Cut(url[len(login):], "?")
	return "postgres://" + login + place, translateOptions(query), nil
}

func withOptions(url string, options ...string) string {
	if len(options) == 0 {
		return url
	}
	return url + "?" + strings.Join(options, "&")
}

// explainURL finds the part of a URL that pgx refused.
func explainURL(url string, options []string, err error) error {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return status.Problemf(status.InvalidDatabaseURL, "%s names a file that cannot be read: %v", config.DatabaseURLVar, file)
	}
	// Only the inner error is sure to quote nothing.
	if strings.Contains(err.Error(), "failed to configure TLS") {
		return status.Problemf(status.InvalidDatabaseURL,
			"the TLS options of %s cannot be used: %v; check sslmode, and that each certificate and key is PEM", config.DatabaseURLVar, errors.Unwrap(err))
	}
	if _, err := pgxpool.ParseConfig(url); err != nil {
		return errMalformedURL
	}
	for _, option := range options {
		if _, err := pgxpool.ParseConfig(withOptions(url, option)); err != nil {
			name, _, _ := strings.Cut(option, "=")
			return status.Problemf(status.InvalidDatabaseURL, "%s has a value for the option %.64q that cannot be used", config.DatabaseURLVar, name)
		}
	}
	return errMalformedURL
}
