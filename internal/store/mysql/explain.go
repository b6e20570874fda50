package mysql

import (
	"context"
	"errors"
	"slices"

	driver "github.com/go-sql-driver/mysql"

	"github.com/tidewire/tidewire/internal/status"
)

// The servers' error numbers that this package acts on.
var (
	// These are a wrong password, a host that may not connect, and an account that is locked or has expired.
	loginRefused = []uint16{1045, 1698, 1130, 3118, 4151, 1820, 1862}
	// A user who is not allowed to list databases gets 1044 for one that does not exist.
	databaseRefused    = []uint16{1049, 1044}
	grantMissing       = []uint16{1142, 1143, 1227}
	writeRefused       = []uint16{1290, 1792, 1836}
	tooManyConnections = []uint16{1040, 1203, 1226}
	// These are a shutdown, a killed or idle session, and a host that is blocked.
	sessionEnded = []uint16{1053, 1927, 4031, 1129}
)

const (
	noSuchTable, packetTooLarge, tlsRequired = 1146, 1153, 3159
	lockWaitTimeout, deadlock                = 1205, 1213
)

// number returns an error's number, or 0 if the server did not send it.
func number(err error) uint16 {
	if server, ok := errors.AsType[*driver.MySQLError](err); ok {
		return server.Number
	}
	return 0
}

func (*dialect) IsMissingTable(err error) bool { return number(err) == noSuchTable }

func (*dialect) IsLocked(err error) bool {
	return number(err) == lockWaitTimeout || number(err) == deadlock
}

// explainConnecting keeps a connection that could not be made in time apart from a statement that took too long.
func explainConnecting(err error) error {
	if number(err) == 0 {
		return unreachable(err.Error())
	}
	return err
}

func unreachable(cause string) *status.Problem {
	return status.Problemf(status.DatabaseUnreachable, "cannot reach the database: %s", cause)
}

func (*dialect) Explain(err error) *status.Problem {
	server, ok := errors.AsType[*driver.MySQLError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded) || number(err) == lockWaitTimeout:
		return status.ErrTimedOut
	case errors.Is(err, driver.ErrPktTooLarge) || number(err) == packetTooLarge:
		return status.Problemf(status.DatabaseError, "a message is larger than the server's max_allowed_packet: raise that")
	case !ok:
		return unreachable(err.Error())
	}
	switch n, message := server.Number, server.Message; {
	case slices.Contains(loginRefused, n):
		return status.Problemf(status.AuthenticationFailed, "%s: check the user and password in DATABASE_URL", message)
	case n == tlsRequired:
		return status.Problemf(status.InvalidDatabaseURL, "%s: set ssl_mode=required in DATABASE_URL", message)
	case slices.Contains(databaseRefused, n):
		return status.Problemf(status.DatabaseNotFound, "%s: check the database name in DATABASE_URL, and that the user has grants on it", message)
	case slices.Contains(grantMissing, n):
		return status.Problemf(status.PermissionDenied, "%s: tidewire doctor lists the grants that are missing", message)
	case slices.Contains(writeRefused, n):
		return errReadOnly
	case slices.Contains(tooManyConnections, n):
		return status.Problemf(status.DatabaseUnreachable, "%s: raise that limit, or run fewer relays; each uses up to 5 connections", message)
	case slices.Contains(sessionEnded, n):
		return unreachable(message)
	default:
		return status.Problemf(status.DatabaseError, "the database answered: %s (error %d)", message, n)
	}
}
