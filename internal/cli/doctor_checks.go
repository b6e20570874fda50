package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

const (
	rowsSampled    = 50
	clockTolerance = 2 * time.Second
)

func (e *examination) checkConfig(path string) (found string, err error) {
	if e.settings, err = config.Load(path); err != nil {
		return "", err
	}
	s := e.settings
	if len(s.StreamKeys) == 0 && len(s.Auth.PublicChannels) == 0 && s.Auth.Webhook == nil && !s.CallsRails() {
		return "", inspect.Warnf("no client could subscribe: set %s, auth.publicChannels, auth.webhook.url, rails.cableURL or rails.rpcURL", config.StreamKeyVar)
	}
	if s.Auth.RequireJWT && len(s.JWTKeys) == 0 && s.Auth.JWKS == nil {
		return "", inspect.Warnf("auth.requireJWT refuses every Action Cable client until %s or auth.jwks is set", config.JWTKeyVar)
	}
	return "the settings and keys are valid", nil
}

func (e *examination) checkServer(ctx context.Context) (found string, err error) {
	if e.store, err = store.Open(e.settings.DatabaseURL, e.settings.Database); err != nil {
		return "", err
	}
	e.schema = e.store.Inspect(e.settings.Config)
	server, err := e.schema.Server(ctx)
	if err == nil && server.ClockAhead.Abs() > clockTolerance {
		return "", inspect.Warnf("the server's clock and this one are %s apart, which makes history by time inexact and keeps messages longer: set both right",
			server.ClockAhead.Abs().Round(time.Second))
	}
	return server.Description, err
}

func (e *examination) checkSchema(ctx context.Context) (string, error) {
	version, err := e.schema.Installation(ctx)
	e.installed = !is(err, status.SchemaMissing)
	return fmt.Sprintf("%s is at version %d", e.settings.Database.Schema, version), err
}

func is(err error, reason status.Reason) bool {
	return err != nil && status.ProblemOf(err).Reason == reason
}

func (e *examination) checkTable(ctx context.Context) (string, error) {
	name, absent, err := e.schema.Table(ctx)
	e.absent = absent
	switch {
	case err != nil:
		return "", err
	case !absent:
		return name + " has Solid Cable's shape", nil
	case e.installed:
		return "", inspect.TableGone(name)
	}
	return "tidewire migrate will create " + name, nil
}

func (e *examination) checkGrants(ctx context.Context) (string, error) {
	err := e.schema.Grants(ctx, e.installed, len(e.settings.PublishKeys) > 0)
	if e.installed {
		return "the role has what a relay needs", err
	}
	return "the role has what a migration and a relay need", err
}

func (e *examination) checkWrites(ctx context.Context) (string, error) {
	writes, err := e.schema.RecentWrites(ctx, rowsSampled)
	if err != nil {
		return "", err
	}
	hint := "check that the app publishes to this database"
	if e.settings.Rails != nil {
		hint = "check that config/cable.yml has the adapter solid_cable, and connects to this database"
	}
	if len(writes) == 0 {
		return "", inspect.Warnf("the table is empty: %s", hint)
	}
	// A later plain row shows that encryption has been turned off.
	if writes[0].Fault == eventlog.Encrypted {
		return "", status.Problemf(status.MessagesTableUnsupported,
			"the last payload is encrypted, and a relay cannot read it: turn off encrypt in config/cable.yml")
	}
	age := max(writes[0].Age, 0).Round(time.Second)
	if age > time.Hour {
		return "", inspect.Warnf("the last message is %s old: %s", age, hint)
	}
	if rails := e.settings.Rails; rails != nil && rails.ChannelPrefix != "" &&
		!slices.ContainsFunc(writes, func(w inspect.Write) bool { return strings.HasPrefix(w.Channel, rails.ChannelPrefix+":") }) {
		return "", inspect.Warnf("no recent channel starts with %q; the last is %.80q: make rails.channelPrefix the channel_prefix of config/cable.yml",
			rails.ChannelPrefix+":", writes[0].Channel)
	}
	if i := slices.IndexFunc(writes, func(w inspect.Write) bool { return w.Fault != "" }); i >= 0 {
		return "", inspect.Warnf("row %d cannot be delivered (%s): a payload must be JSON in UTF-8, within limits.payloadBytes", writes[i].ID, writes[i].Fault)
	}
	return fmt.Sprintf("the last message is %s old", age), nil
}

func (e *examination) checkCluster(ctx context.Context) (string, error) {
	tuning := e.settings.Tuning
	shared, err := e.store.Observe(ctx, tuning.Retention.Duration, time.Minute, eventlog.PresenceGrace)
	if err != nil {
		return "", err
	}
	var faults []string
	if obstacle, err := e.schema.Trimming(ctx); err != nil {
		return "", err
	} else if obstacle != "" {
		faults = append(faults, obstacle)
	}
	if len(shared.Relays) == 0 {
		faults = append(faults, "no relay is running on this database")
	}
	for _, consumer := range shared.Consumers {
		if !consumer.Valid {
			faults = append(faults, fmt.Sprintf("consumer %q has lost its place in the log: call drop_consumer, and start it again", consumer.Name))
		} else if consumer.HoldsRetention {
			faults = append(faults, fmt.Sprintf("consumer %q keeps expired messages: run it, or call drop_consumer", consumer.Name))
		}
	}
	if len(faults) > 0 {
		return "", inspect.Warning(strings.Join(faults, "; "))
	}
	return fmt.Sprintf("relays running: %d; consumers: %d", len(shared.Relays), len(shared.Consumers)), nil
}
