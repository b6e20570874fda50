package mysql

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"github.com/tidewire/tidewire/internal/status"
)

var errReadOnly = status.Problemf(status.DatabaseReadOnly, "the database is a replica or read-only: point DATABASE_URL at the primary")

// facts are a server's variables and counters, by their names in lower case. Each kind of server has only some.
type facts map[string]string

// checkServer refuses a server on which a row could be lost.
func checkServer(ctx context.Context, conn sqldriver.QueryerContext) error {
	known := facts{}
	for _, query := range []string{
		`show global variables where variable_name in (
		  'version', 'read_only', 'innodb_read_only', 'wsrep_on', 'wsrep_provider',
		  'group_replication_single_primary_mode', 'log_bin', 'binlog_format')`,
		`show global status like 'slaves_running'`,
	} {
		rows, err := show(ctx, conn, query)
		if err != nil {
			return err
		}
		for _, row := range rows {
			known[strings.ToLower(row["Variable_name"])] = row["Value"]
		}
	}
	// MySQL has no counter for this, and shows it only to a user with REPLICATION CLIENT.
	channels, err := show(ctx, conn, `show replica status`)
	if _, refused := errors.AsType[*driver.MySQLError](err); err != nil && !refused {
		return err
	}
	if slices.ContainsFunc(channels, func(channel map[string]string) bool { return channel["Replica_SQL_Running"] == "Yes" }) {
		known["slaves_running"] = "1"
	}
	return known.check()
}

func (f facts) check() error {
	unsupported := func(format string, args ...any) error {
		return status.Problemf(status.DatabaseUnsupported, format, args...)
	}
	const outOfOrder = "whose nodes each hand out ids and cannot see one another's open transactions"
	isSet := func(name string) bool { return !slices.Contains([]string{"", "0", "OFF", "none"}, f[name]) }
	product, version, recent := identify(f["version"])
	switch {
	case !recent:
		return unsupported("%s %s is not supported: Tidewire needs MySQL 8.0 or later, or MariaDB 10.11 or later", product, version)
	// In Percona's, wsrep_on is not a global variable.
	case isSet("wsrep_on") || isSet("wsrep_provider") && f["wsrep_on"] == "":
		return unsupported("the server is part of a Galera cluster, %s: use a single primary", outOfOrder)
	case f["group_replication_single_primary_mode"] == "OFF":
		return unsupported("the server is set up for multi-primary group replication, %s: use single-primary mode", outOfOrder)
	case isSet("read_only") || isSet("innodb_read_only") || isSet("slaves_running"):
		return errReadOnly
	case isSet("log_bin") && f["binlog_format"] == "STATEMENT":
		return unsupported("binlog_format is STATEMENT, under which a relay's locks would make publishers wait: set it to ROW or MIXED")
	}
	return nil
}

// identify reads a version such as 10.11.6-MariaDB-log. TiDB and Vitess give one of MySQL's, and number rows in their own ways.
func identify(text string) (product, version string, supported bool) {
	version, _, _ = strings.Cut(text, "-")
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // What cannot be read counts as too old.
	for _, imitation := range []string{"TiDB", "Vitess"} {
		if strings.Contains(text, imitation) {
			return imitation, version, false
		}
	}
	if strings.Contains(text, "MariaDB") {
		return "MariaDB", version, major > 10 || major == 10 && minor >= 11
	}
	return "MySQL", version, major >= 8
}

// show runs a query on a connection that is not in a pool yet, and returns each row's text by column.
func show(ctx context.Context, conn sqldriver.QueryerContext, query string) (found []map[string]string, err error) {
	rows, err := conn.QueryContext(ctx, query, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	values := make([]sqldriver.Value, len(rows.Columns()))
	for {
		if err := rows.Next(values); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		row := map[string]string{}
		for n, column := range rows.Columns() {
			text, _ := values[n].([]byte)
			row[column] = string(text)
		}
		found = append(found, row)
	}
}
