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
	"github.com/tidewire/tidewire/internal/store/postgres"
)

const (
	rowsSampled = 50
	// connectionsPerRelay is the most that a relay opens.
	connectionsPerRelay = 5
	// Under shortestTimeout, a statement_timeout ends even the smallest batches.
	shortestTimeout = 10 * time.Millisecond
	clockTolerance  = 2 * time.Second
)

func (e *examination) checkConfig(path string) (found string, err error) {
	if e.settings, err = config.Load(path); err != nil {
		return "", err
	}
	s := e.settings
	if len(s.StreamKeys) == 0 && len(s.Auth.PublicChannels) == 0 && s.Auth.Webhook == nil && !s.CallsRails() {
		return "", warnf("no client could subscribe: set %s, auth.publicChannels, auth.webhook.url, rails.cableURL or rails.rpcURL", config.StreamKeyVar)
	}
	if s.Auth.RequireJWT && len(s.JWTKeys) == 0 {
		return "", warnf("auth.requireJWT refuses every Action Cable client until %s is set", config.JWTKeyVar)
	}
	return "the settings and keys are valid", nil
}

func (e *examination) checkServer(ctx context.Context) (found string, err error) {
	if e.store, err = postgres.Open(e.settings.DatabaseURL, e.settings.Database, 1); err != nil {
		return "", err
	}
	e.schema = postgres.Inspection{Store: e.store, Config: e.settings.Config}
	session, err := e.schema.Server(ctx)
	if err != nil {
		return "", err
	}
	// The schema's check is the one that knows which versions and encodings will do.
	if err := e.store.Check(ctx); is(err, status.DatabaseUnsupported) {
		return "", err
	}
	switch {
	case session.StatementTimeout > 0 && session.StatementTimeout < shortestTimeout:
		return "", status.Problemf(status.DatabaseError,
			"a statement_timeout of %s leaves relays no time to work: run ALTER ROLE %q SET statement_timeout = '1s'", session.StatementTimeout, session.Role)
	case session.Connections < connectionsPerRelay:
		return "", warnf("the connection limit for %s is %d, and a relay uses up to %d: its polling, replays and publishing will take turns, "+
			"and another relay may get no connection; raise the limit", session.Role, session.Connections, connectionsPerRelay)
	case session.ClockAhead.Abs() > clockTolerance:
		return "", warnf("the server's clock and this one are %s apart, which makes history by time inexact and keeps messages longer: set both right",
			session.ClockAhead.Abs().Round(time.Second))
	}
	return fmt.Sprintf("PostgreSQL %s, a primary; database %s as %s", session.Version, session.Database, session.Role), nil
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
	err := e.schema.Table(ctx)
	name := strings.Join(e.schema.Messages, ".")
	switch {
	case err != nil:
		return "", err
	case !e.schema.Absent:
		return name + " has Solid Cable's shape", nil
	case e.installed:
		return "", status.Problemf(status.MessagesTableMissing, "table %s is gone: restore it, or run tidewire migrate", name)
	}
	return "tidewire migrate will create " + name, nil
}

func (e *examination) checkGrants(ctx context.Context) (string, error) {
	missing, err := e.schema.MissingGrants(ctx, e.installed, len(e.settings.PublishKeys) > 0)
	if len(missing) > 0 {
		return "", status.Problemf(status.PermissionDenied, "have the owner run: %s", strings.Join(missing, " "))
	}
	if e.installed {
		return "the role has what a relay needs", err
	}
	return "the role has what a migration and a relay need", err
}

func (e *examination) checkSequence(ctx context.Context) (string, error) {
	sequence, err := e.schema.Sequence(ctx)
	const widen = "make the column and the sequence bigint, with NO MAXVALUE"
	switch {
	case err != nil:
		return "", err
	case sequence.Drawn >= sequence.Limit:
		return "", status.Problemf(status.MessagesTableUnsupported, "%s has run out of ids: %s", sequence.Name, widen)
	case sequence.Highest > sequence.Drawn:
		// RESTART would give the sequence a new file, which starts the log afresh.
		return "", warnf("%s is at %d, so an INSERT will fail when it reaches row %d: run SELECT setval('%[1]s', %[3]d)",
			sequence.Name, sequence.Drawn, sequence.Highest)
	case sequence.Drawn > sequence.Limit/4*3:
		return "", warnf("%s has %d ids left: %s", sequence.Name, sequence.Limit-sequence.Drawn, widen)
	}
	return fmt.Sprintf("%s counts in order, and is at %d", sequence.Name, sequence.Drawn), nil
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
		return "", warnf("the table is empty: %s", hint)
	}
	// A later plain row shows that encryption has been turned off.
	if writes[0].Fault == eventlog.Encrypted {
		return "", status.Problemf(status.MessagesTableUnsupported,
			"the last payload is encrypted, and a relay cannot read it: turn off encrypt in config/cable.yml")
	}
	age := max(writes[0].Age, 0).Round(time.Second)
	if age > time.Hour {
		return "", warnf("the last message is %s old: %s", age, hint)
	}
	if rails := e.settings.Rails; rails != nil && rails.ChannelPrefix != "" &&
		!slices.ContainsFunc(writes, func(w postgres.Write) bool { return strings.HasPrefix(w.Channel, rails.ChannelPrefix+":") }) {
		return "", warnf("no recent channel starts with %q; the last is %.80q: make rails.channelPrefix the channel_prefix of config/cable.yml",
			rails.ChannelPrefix+":", writes[0].Channel)
	}
	if i := slices.IndexFunc(writes, func(w postgres.Write) bool { return w.Fault != "" }); i >= 0 {
		return "", warnf("row %d cannot be delivered (%s): a payload must be JSON in UTF-8, within limits.payloadBytes", writes[i].ID, writes[i].Fault)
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
		return "", warning(strings.Join(faults, "; "))
	}
	return fmt.Sprintf("relays running: %d; consumers: %d", len(shared.Relays), len(shared.Consumers)), nil
}
