package status

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Reason is a stable name for why a relay or a migration cannot work.
type Reason string

// Reasons that concern reaching the database.
const (
	InvalidDatabaseURL   Reason = "InvalidDatabaseURL"
	DatabaseUnreachable  Reason = "DatabaseUnreachable"
	AuthenticationFailed Reason = "AuthenticationFailed"
	DatabaseNotFound     Reason = "DatabaseNotFound"
	PermissionDenied     Reason = "PermissionDenied"
	DatabaseReadOnly     Reason = "DatabaseReadOnly"
	DatabaseUnsupported  Reason = "DatabaseUnsupported"
	DatabaseError        Reason = "DatabaseError"
)

// Reasons that concern what the database holds.
const (
	SchemaMissing            Reason = "SchemaMissing"
	SchemaOutdated           Reason = "SchemaOutdated"
	MessagesTableMissing     Reason = "MessagesTableMissing"
	MessagesTableUnsupported Reason = "MessagesTableUnsupported"
	MigrationFailed          Reason = "MigrationFailed"
)

// InvalidConfig means that the config file or a key cannot be used.
const InvalidConfig Reason = "InvalidConfig"

// AppUnusable means that doctor's call to the app failed.
const AppUnusable Reason = "AppUnusable"

// exitOrder fixes each reason's exit code, so new reasons go at the end.
var exitOrder = []Reason{
	InvalidConfig, InvalidDatabaseURL, DatabaseUnreachable, AuthenticationFailed, DatabaseNotFound,
	PermissionDenied, DatabaseReadOnly, DatabaseUnsupported, DatabaseError,
	SchemaMissing, SchemaOutdated, MessagesTableMissing, MessagesTableUnsupported, MigrationFailed,
	AppUnusable,
}

const firstExitCode = 10

// AboutSchema tells a database that holds the wrong things from one that cannot be used at all.
func (r Reason) AboutSchema() bool {
	return slices.Contains([]Reason{
		SchemaMissing, SchemaOutdated, MessagesTableMissing, MessagesTableUnsupported, MigrationFailed,
	}, r)
}

// AboutDatabase is true of the reasons for which the database cannot be used at all.
func (r Reason) AboutDatabase() bool {
	return slices.Contains(exitOrder, r) && r != InvalidConfig && r != AppUnusable && !r.AboutSchema()
}

// Transient is true of the reasons that often end without anyone's help.
func (r Reason) Transient() bool {
	return r == DatabaseUnreachable || r == DatabaseReadOnly || r == DatabaseError
}

// Problem is an error with a reason. Its message is one line, names the remedy and holds no secret.
type Problem struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

// Problemf formats a Problem.
func Problemf(reason Reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Message }

// ErrTimedOut is a wait for the database that ran out.
var ErrTimedOut = Problemf(DatabaseUnreachable, "the database does not answer in time: check the network, its load and locks on the messages table")

// ProblemOf returns the problem in an error from a store. A caller that gave up waiting for one has none.
func ProblemOf(err error) *Problem {
	problem, _ := errors.AsType[*Problem](err)
	return cmp.Or(problem, ErrTimedOut)
}

// ExitCode is how a command tells the operator why it failed.
func ExitCode(err error) int {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return firstExitCode + slices.Index(exitOrder, problem.Reason)
	}
	return 1
}

// ReasonForExitCode reverses ExitCode.
func ReasonForExitCode(code int) (Reason, bool) {
	if i := code - firstExitCode; i >= 0 && i < len(exitOrder) {
		return exitOrder[i], true
	}
	return "", false
}
