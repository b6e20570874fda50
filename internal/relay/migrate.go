package relay

import (
	"context"
	"log/slog"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

const (
	migrateInterval = time.Second
	migrateTimeout  = 5 * time.Minute
)

// migrate keeps its failure for the report, and logs it once.
func (r *Relay) migrate(ctx context.Context) {
	call, cancel := context.WithTimeout(ctx, migrateTimeout)
	defer cancel()
	version, err := r.store.Migrate(call, r.settings.get().Config)
	if err == nil {
		r.migrationFailure.Store(nil)
		slog.Info("migrated", "version", version)
		return
	}
	problem := status.ProblemOf(err)
	if previous := r.migrationFailure.Swap(problem); ctx.Err() == nil && (previous == nil || previous.Reason != problem.Reason) {
		slog.Error("the migration failed: "+problem.Message, "reason", problem.Reason)
	}
}

// keepMigrated migrates until that has worked, and again whenever the schema is lost, as it is when an app resets its database.
func (r *Relay) keepMigrated(ctx context.Context) {
	every(ctx, migrateInterval, func() {
		failure, problem := r.migrationFailure.Load(), r.hub.Problem()
		// A role that may not migrate can still serve a schema that is up to date.
		overdue := problem == nil && failure != nil && failure.Reason.AboutDatabase() && failure.Reason != status.PermissionDenied
		if overdue || problem != nil && problem.Reason.AboutSchema() {
			r.migrate(ctx)
		}
	})
}
