package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidewire/tidewire/internal/status"
)

var errReadOnly = status.Problemf(status.DatabaseReadOnly, "the database is a standby or read-only: point DATABASE_URL at the primary")

// Code returns an error's SQLSTATE, or "" if the server did not send it.
func Code(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// Explain turns any error from the database into one line with a reason and a remedy.
func Explain(err error) *status.Problem {
	if problem, ok := errors.AsType[*status.Problem](err); ok {
		return problem
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if !connecting && errors.Is(err, context.DeadlineExceeded) {
			return status.Problemf(status.DatabaseUnreachable, "the database does not answer in time: check the network, its load and locks on the messages table")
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
	case server.Code == "42501":
		return status.Problemf(status.PermissionDenied, "%s: grant the role what docs/publishing.md lists under Grants", message)
	case server.Code == "25006":
		return errReadOnly
	case server.Code == "TW001":
		return status.Problemf(status.MessagesTableUnsupported, "%s", message)
	case class == "08", strings.HasPrefix(server.Code, "57P"), server.Code == "53300":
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
