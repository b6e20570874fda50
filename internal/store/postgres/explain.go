package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
)

// The SQLSTATEs that this package acts on.
const (
	queryCanceled, lockNotAvailable, deadlockDetected  = "57014", "55P03", "40P01"
	undefinedSchema, undefinedFunction, undefinedTable = "3F000", "42883", "42P01"
)

var errReadOnly = status.Problemf(status.DatabaseReadOnly, "the database is a standby or read-only: point DATABASE_URL at the primary")

// sqlState returns an error's SQLSTATE, or "" if the server did not send it.
func sqlState(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// noMoreConnections is true if the server, or PgBouncer, has refused a connection because of a limit.
func noMoreConnections(err error) bool {
	return sqlState(err) == "53300" || sqlState(err) == "08P01" && strings.Contains(err.Error(), "connections")
}

// explained shows a problem, and still holds the driver's error.
type explained struct {
	*status.Problem
	cause error
}

func (e explained) Unwrap() []error { return []error{e.Problem, e.cause} }

// explain prepares an error to leave this package.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case sqlState(err) == "TW002":
		return eventlog.ErrNotInLog
	}
	return explained{problemOf(err), err}
}

// problemOf turns any error from the database into one line with a reason and a remedy.
func problemOf(err error) *status.Problem {
	if problem, ok := errors.AsType[*status.Problem](err); ok {
		return problem
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if !connecting && errors.Is(err, context.DeadlineExceeded) {
			return status.ErrTimedOut
		}
		return status.Problemf(status.DatabaseUnreachable, "cannot reach the database: %s", oneLine(err.Error()))
	}
	message := oneLine(server.Message)
	switch class := server.Code[:2]; {
	// PgBouncer reports a bad password as a protocol violation.
	case class == "28", class == "08" && strings.Contains(message, "authentication failed"):
		return status.Problemf(status.AuthenticationFailed, "%s: check the user and password in DATABASE_URL", message)
	case connecting && server.Code == "42704":
		return status.Problemf(status.InvalidDatabaseURL, "%s: remove that option from DATABASE_URL", message)
	case class == "3D":
		return status.Problemf(status.DatabaseNotFound, "%s: check the database name in DATABASE_URL", message)
	case server.Routine == "check_enable_rls":
		return status.Problemf(status.PermissionDenied, "%s: %s", message, rowSecurityRemedy)
	case server.Code == "42501":
		return status.Problemf(status.PermissionDenied, "%s: grant the role what docs/publishing.md lists under Grants", message)
	case server.Code == "25006":
		return errReadOnly
	case server.Code == "TW001":
		return status.Problemf(status.MessagesTableUnsupported, "%s", message)
	case noMoreConnections(err):
		return status.Problemf(status.DatabaseUnreachable, "%s: raise that limit, or run fewer relays; each uses up to 5 connections", message)
	case server.Code == lockNotAvailable:
		return status.ErrTimedOut
	case server.Code == queryCanceled:
		return status.Problemf(status.DatabaseError, "%s: check the server's load and locks, or raise the role's statement_timeout", message)
	case class == "08", strings.HasPrefix(server.Code, "57P"):
		return status.Problemf(status.DatabaseUnreachable, "cannot reach the database: %s", message)
	default:
		return status.Problemf(status.DatabaseError, "the database answered: %s (SQLSTATE %s)", message, server.Code)
	}
}

// oneLine joins pgx's report, which has a line for each attempt, with and without TLS.
func oneLine(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return strings.Join(slices.Compact(lines), " ")
}
