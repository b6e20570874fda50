// Package cli has the commands that are more than wiring: doctor and tail.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/postgres"
)

// warning is a check's error when relays work, but perhaps not as meant.
type warning string

func (w warning) Error() string { return string(w) }

func warnf(format string, args ...any) error { return warning(fmt.Sprintf(format, args...)) }

// examination is what the checks so far have found.
type examination struct {
	out      io.Writer
	problems []*status.Problem

	settings  *config.Settings
	store     *postgres.Store
	schema    postgres.Inspection
	installed bool
}

// Doctor checks a config, its app and its database, and changes nothing. It writes a line for each check. If anything must be fixed, the error has the first such thing's reason.
func Doctor(ctx context.Context, configPath string, out io.Writer) error {
	e := &examination{out: out}
	e.runChecks(ctx, configPath)
	if e.store != nil {
		e.store.Close()
	}
	if len(e.problems) > 0 {
		return status.Problemf(e.problems[0].Reason, "%d to fix; run doctor again afterwards", len(e.problems))
	}
	return nil
}

// runChecks leaves out those that could only repeat an earlier failure.
func (e *examination) runChecks(ctx context.Context, configPath string) {
	passes := func(name string, check func(context.Context) (string, error)) bool {
		ctx, cancel := context.WithTimeout(ctx, eventlog.CallTimeout)
		defer cancel()
		found, err := check(ctx)
		return e.record(name, found, err)
	}
	if found, err := e.checkConfig(configPath); !e.record("config", found, err) {
		return
	}
	if e.settings.UsesCable() {
		passes("cable", e.checkCable)
	}
	if e.settings.UsesRPC() {
		passes("rpc", e.checkRPC)
	}
	if e.settings.Auth.Webhook != nil {
		passes("webhook", e.checkWebhook)
	}
	if !passes("server", e.checkServer) {
		return
	}
	usable := passes("schema", e.checkSchema)
	shaped, granted := passes("table", e.checkTable), passes("grants", e.checkGrants)
	if !shaped || !granted || e.schema.Absent {
		return
	}
	passes("sequence", e.checkSequence)
	passes("writes", e.checkWrites)
	if usable {
		passes("cluster", e.checkCluster)
	}
}

// record reports whether nothing must be fixed.
func (e *examination) record(name, found string, err error) bool {
	verdict := "ok"
	if _, mild := errors.AsType[warning](err); mild {
		verdict, found = "warn", err.Error()
	} else if err != nil {
		problem := status.ProblemOf(err)
		verdict, found, e.problems = "FIX", problem.Message, append(e.problems, problem)
	}
	_, _ = fmt.Fprintf(e.out, "%-5s %-9s %s\n", verdict, name, found)
	return verdict != "FIX"
}
