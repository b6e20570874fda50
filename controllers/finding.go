package controllers

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
)

// An event's note may have 1,024 bytes.
const maxMessageBytes = 900

// A finding is the reason and message of a condition. As an error, it is one that retrying at once will not mend.
type finding struct{ reason, message string }

func findingf(reason, format string, args ...any) *finding {
	message := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "…"
	}
	return &finding{reason, strings.ToValidUTF8(message, "")}
}

func (f *finding) Error() string { return f.message }

// progress is true of the steps of a healthy change.
func (f *finding) progress() bool {
	return slices.Contains([]string{
		v1alpha1.ReasonMigrating, v1alpha1.ReasonRollingOut, v1alpha1.ReasonConfigPropagating,
	}, f.reason)
}

// stalls is true of faults that take a person to mend. The others often pass by themselves,
// as when a database and its Secret are still being made.
func (f *finding) stalls() bool {
	return !f.progress() && !slices.Contains([]string{
		v1alpha1.ReasonSecretMissing, v1alpha1.ReasonAPIError, v1alpha1.ReasonUnschedulable, v1alpha1.ReasonPodsNotCreated,
		v1alpha1.ReasonPodNotStarting, v1alpha1.ReasonRelayUnreachable, v1alpha1.ReasonRelayLagging,
		string(status.DatabaseUnreachable), string(status.DatabaseReadOnly), string(status.DatabaseError),
	}, f.reason)
}

func (f *finding) aboutSchema() bool { return f != nil && status.Reason(f.reason).AboutSchema() }

func (f *finding) aboutDatabase() bool {
	return f != nil && slices.Contains([]status.Reason{
		status.InvalidDatabaseURL, status.DatabaseUnreachable, status.AuthenticationFailed, status.DatabaseNotFound,
		status.PermissionDenied, status.DatabaseReadOnly, status.DatabaseUnsupported, status.DatabaseError,
	}, status.Reason(f.reason))
}
