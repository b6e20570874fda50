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
	"github.com/tidewire/tidewire/internal/store"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// examination is what the checks so far have found.
type examination struct {
	out      io.Writer
	problems []*status.Problem

	settings  *config.Settings
	store     store.Store
	schema    inspect.Inspection
	installed bool
	// absent is true if a migration is yet to create the messages table.
	absent bool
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
	if e.settings.Auth.JWKS != nil {
		passes("jwks", e.checkJWKS)
	}
	if e.settings.Auth.Webhook != nil {
		passes("webhook", e.checkWebhook)
	}
	if !passes("server", e.checkServer) {
		return
	}
	usable := passes("schema", e.checkSchema)
	shaped, granted := passes("table", e.checkTable), passes("grants", e.checkGrants)
	if !shaped || !granted || e.absent {
		return
	}
	passes("sequence", e.schema.Sequence)
	passes("writes", e.checkWrites)
	if usable {
		passes("cluster", e.checkCluster)
	}
}

// record reports whether nothing must be fixed.
func (e *examination) record(name, found string, err error) bool {
	verdict := "ok"
	if _, mild := errors.AsType[inspect.Warning](err); mild {
		verdict, found = "warn", err.Error()
	} else if err != nil {
		problem := status.ProblemOf(err)
		verdict, found, e.problems = "FIX", problem.Message, append(e.problems, problem)
	}
	_, _ = fmt.Fprintf(e.out, "%-5s %-9s %s\n", verdict, name, found)
	return verdict != "FIX"
}
