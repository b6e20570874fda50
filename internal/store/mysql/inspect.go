package mysql

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// packetMargin is what a statement may hold beside its largest payload.
const packetMargin = 1 << 20

// Server has little to refuse, since no connection is made to a server that will not do.
func (d *dialect) Server(ctx context.Context, settings config.Config) (inspect.Server, error) {
	var text, database, user string
	var packet, connections int
	err := d.pool.QueryRowContext(ctx, `
		select version(), database(), substring_index(current_user(), '@', 1), @@max_allowed_packet,
		  least(@@max_connections, coalesce(nullif(@@max_user_connections, 0), @@max_connections))`,
	).Scan(&text, &database, &user, &packet, &connections)
	if err != nil {
		return inspect.Server{}, err
	}
	switch needed := settings.Limits.PayloadBytes + packetMargin; {
	case connections < inspect.ConnectionsPerRelay:
		return inspect.Server{}, inspect.FewConnections(user, connections)
	case packet < needed:
		return inspect.Server{}, inspect.Warnf("max_allowed_packet is %d, so a message within limits.payloadBytes may be refused: raise it to %d", packet, needed)
	}
	product, version, _ := identify(text)
	err = d.pool.readClock(ctx, d.pool, "")
	return inspect.Server{
		Description: fmt.Sprintf("%s %s, a primary; database %s as %s", product, version, database, user),
		ClockAhead:  time.Duration(d.pool.clockAhead.Load()),
	}, err
}

// Grants prepares statements and runs none. The server then applies its own rules about roles and wildcards.
func (d *dialect) Grants(ctx context.Context, installed, publishes bool) error {
	var own, user string
	if err := d.pool.QueryRowContext(ctx, `select database(), current_user()`).Scan(&own, &user); err != nil {
		return err
	}
	probes := map[string]string{
		"SELECT": `select 1 from %s`, "INSERT": `insert into %s () values ()`, "DELETE": `delete from %s limit 0`,
		"UPDATE": `update %s set id = 1 limit 0`, "CREATE": `create table %s (id int primary key)`,
	}
	type need struct{ grant, database, table string }
	needs := []need{{"SELECT", d.database, d.messages}, {"DELETE", d.database, d.messages}, {"UPDATE", own, d.own("head")}}
	for _, table := range append([]string{"parked"}, sqlstore.Tables...) {
		needs = append(needs, need{"SELECT", own, d.own(table)}, need{"INSERT", own, d.own(table)}, need{"DELETE", own, d.own(table)})
	}
	if publishes {
		needs = append(needs, need{"INSERT", d.database, d.messages})
	}
	if !installed {
		needs = append(needs, need{"CREATE", own, d.own("head")})
	}

	missing := map[string][]string{}
	for _, n := range needs {
		statement, err := d.pool.PrepareContext(ctx, fmt.Sprintf(probes[n.grant], n.table))
		switch {
		case err == nil:
			_ = statement.Close()
		case slices.Contains(grantMissing, number(err)):
			missing[n.database] = append(missing[n.database], n.grant)
		case !d.IsMissingTable(err):
			return err
		}
	}
	if len(missing) == 0 {
		return nil
	}
	at := strings.LastIndex(user, "@")
	var statements []string
	for _, database := range slices.Sorted(maps.Keys(missing)) {
		grants := slices.Compact(slices.Sorted(slices.Values(missing[database])))
		statements = append(statements,
			fmt.Sprintf("GRANT %s ON %s.* TO %s@%s;", strings.Join(grants, ", "), quote(database), quote(user[:at]), quote(user[at+1:])))
	}
	return status.Problemf(status.PermissionDenied, "have the owner run: %s", strings.Join(statements, " "))
}

func (d *dialect) Sequence(ctx context.Context) (string, error) {
	var kind string
	var step int
	err := d.pool.QueryRowContext(ctx, `select lower(column_type), @@global.auto_increment_increment from information_schema.columns`+
		inCatalog+` and column_name = 'id'`, d.database, d.table).Scan(&kind, &step)
	if err != nil {
		return "", err
	}
	limit := int64(math.MaxInt64)
	if strings.HasPrefix(kind, "int") {
		if limit = math.MaxInt32; strings.Contains(kind, "unsigned") {
			limit = math.MaxUint32
		}
	}
	drawn, err := d.lastDrawn(ctx, d.pool)
	switch {
	case err != nil:
		return "", err
	// The counter stops at the last id, and does not pass it.
	case drawn >= limit-1:
		return "", status.Problemf(status.MessagesTableUnsupported, "%s has run out of ids: make the column bigint", d.names.Table)
	case drawn > limit/4*3:
		return "", inspect.Warnf("%s has %d ids left: make the column bigint", d.names.Table, limit-drawn)
	case step > 1:
		return "", inspect.Warnf("auto_increment_increment is %d, so every message leaves a gap for relays to watch. "+
			"That loses nothing, if no other server takes writes; set it to 1 to make polls cheaper", step)
	}
	return fmt.Sprintf("AUTO_INCREMENT is at %d", drawn), nil
}
