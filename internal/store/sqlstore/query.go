package sqlstore

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"
)

// A statement takes no more rows than this, and stops at the row that brings its blobs to statementBytes.
const statementRows, statementBytes = 500, 1 << 20

// database is a dialect's Database, for statements that have placeholders such as @log@.
type database struct {
	Database
	placeholders *strings.Replacer
}

func (d database) read(ctx context.Context, work func(conn) error) error {
	return d.Read(ctx, func(q Querier) error { return work(conn{q, d.placeholders}) })
}

func (d database) write(ctx context.Context, work func(conn) error) error {
	return d.Write(ctx, func(q Querier) error { return work(conn{q, d.placeholders}) })
}

// conn is a connection or a transaction that a database has lent.
type conn struct {
	Querier
	placeholders *strings.Replacer
}

func (c conn) exec(ctx context.Context, statement string, args ...any) error {
	_, err := c.result(ctx, statement, args...)
	return err
}

func (c conn) result(ctx context.Context, statement string, args ...any) (sql.Result, error) {
	return c.ExecContext(ctx, c.placeholders.Replace(statement), args...)
}

// count runs a statement, and returns how many rows it wrote.
func (c conn) count(ctx context.Context, statement string, args ...any) (int, error) {
	result, err := c.result(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	return int(rows), err
}

func (c conn) row(ctx context.Context, query string, args ...any) *sql.Row {
	return c.QueryRowContext(ctx, c.placeholders.Replace(query), args...)
}

// collect runs a query, and scans each row into the fields of a new T.
func collect[T any](ctx context.Context, c conn, query string, args []any, fields func(*T) []any) ([]T, error) {
	return Collect(ctx, c.Querier, c.placeholders.Replace(query), args, fields)
}

// Collect runs a query, and scans each row into the fields of a new T.
func Collect[T any](ctx context.Context, q Querier, query string, args []any, fields func(*T) []any) (found []T, err error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var item T
		if err := rows.Scan(fields(&item)...); err != nil {
			return nil, err
		}
		found = append(found, item)
	}
	return found, rows.Err()
}

// whole is the fields of a value that is one column.
func whole[T any](value *T) []any { return []any{value} }

// collectIn is collect for a query that has @list@ where the keys go, and no parameter before that.
func collectIn[T any](ctx context.Context, c conn, query string, keys []any, fields func(*T) []any, args ...any) (found []T, err error) {
	for part := range slices.Chunk(keys, statementRows) {
		some, err := collect(ctx, c, withList(query, len(part)), slices.Concat(part, args), fields)
		if err != nil {
			return nil, err
		}
		found = append(found, some...)
	}
	return found, nil
}

// execIn runs a statement that has @list@ where the keys go.
func (c conn) execIn(ctx context.Context, statement string, keys []any) error {
	for part := range slices.Chunk(keys, statementRows) {
		if err := c.exec(ctx, withList(statement, len(part)), part...); err != nil {
			return err
		}
	}
	return nil
}

func withList(statement string, length int) string {
	return strings.Replace(statement, "@list@", list(length), 1)
}

func list(length int) string { return "(?" + strings.Repeat(",?", length-1) + ")" }

// insert adds rows in order to a table, which is given with its columns.
func (c conn) insert(ctx context.Context, into string, rows [][]any) error {
	for len(rows) > 0 {
		var args []any
		taken, tuple := 0, list(len(rows[0]))
		for bytes := 0; taken < min(len(rows), statementRows) && bytes < statementBytes; taken++ {
			for _, value := range rows[taken] {
				blob, _ := value.([]byte)
				args, bytes = append(args, value), bytes+len(blob)
			}
		}
		if err := c.exec(ctx, "insert into "+into+" values "+tuple+strings.Repeat(","+tuple, taken-1), args...); err != nil {
			return err
		}
		rows = rows[taken:]
	}
	return nil
}

var comment = regexp.MustCompile(`--.*`)

// script runs statements that end in semicolons, one at a time.
func (c conn) script(ctx context.Context, statements string) error {
	for statement := range strings.SplitSeq(comment.ReplaceAllString(statements, ""), ";") {
		if strings.TrimSpace(statement) == "" {
			continue
		}
		if err := c.exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// column lays one field of each item out as arguments.
func column[T any](items []T, field func(T) any) []any {
	values := make([]any, len(items))
	for n, item := range items {
		values[n] = field(item)
	}
	return values
}
