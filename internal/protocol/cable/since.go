package cable

import (
	"crypto/rand"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// AnyCable's client has no cursor for a stream until its first message. For such a quiet stream it sends
// since, which is its own clock at the last ping, and that clock may be wrong by any amount.
//
// But the client also sends back the sid of its last welcome. So the relay puts a time of its own in the
// sid, up to which the client had everything, and resumes quiet streams from there. Starting early cannot
// repeat a message on a stream that brought none. A further welcome, which changes nothing else in the
// client, moves that time on. A sid restores nothing else: everything is authorized afresh.

const (
	// sinceMargin covers the time that a ping takes to arrive, and a relay that is slightly behind the log.
	sinceMargin = 2 * time.Second
	// resubscribeWindow is how long after connecting a client's first subscribe counts as one that it had before.
	resubscribeWindow = 15 * time.Second
	// renewSIDAfter keeps the time in a sid recent.
	renewSIDAfter = 15 * time.Second
)

// checkpoint is the time that a sid carries.
type checkpoint struct {
	at time.Time
	// reached says that the client has surely had everything before it. Otherwise it is only when the client first connected.
	reached bool
}

func (p checkpoint) String() string {
	if p.reached {
		return strconv.FormatInt(p.at.Unix(), 36) + "-r"
	}
	return strconv.FormatInt(p.at.Unix(), 36)
}

// sinceClock decides where quiet streams start. It is used only in turns.
type sinceClock struct {
	// name is the random part of the sid.
	name   string
	opened time.Time
	// brought came with the client, and given is in the sid that it holds now.
	brought, given checkpoint
	reconnected    bool
	// firstSince came with the first subscribe. The client repeats its old subscriptions with the same value.
	firstSince time.Time
	// outdated says that resuming from given would bring messages that the client should not get.
	outdated     bool
	quietStreams int
	// aliases are the addresses of the client's last two sids, other than the first of this connection.
	aliases [2]eventlog.Address
	// ended has a digest of each subscription that the app has ended, until the client has asked for it and been refused.
	ended []string
}

func newSinceClock(query url.Values, now time.Time) sinceClock {
	clock := sinceClock{name: rand.Text(), opened: now, given: checkpoint{at: now}, reconnected: query.Has("sid")}
	name, rest, _ := strings.Cut(query.Get("sid"), "-")
	for _, digest := range strings.SplitN(name, ".", maxEnded+2)[1:] {
		// Writing it anew keeps only what a relay could have given, and nothing of the URL.
		if number, err := strconv.ParseUint(digest, 36, 64); err == nil {
			clock.ended = append(clock.ended, strconv.FormatUint(number, 36))
		}
	}
	rest, reached := strings.CutSuffix(rest, "-r")
	if seconds, err := strconv.ParseInt(rest, 36, 64); err == nil && seconds > 0 && seconds <= now.Add(sinceMargin).Unix() {
		clock.brought = checkpoint{time.Unix(seconds, 0), reached}
		clock.given, clock.aliases[0] = clock.brought, eventlog.ConnectionAddress(query.Get("sid"))
	}
	return clock
}

func (k *sinceClock) sid() string {
	return strings.Join(append([]string{k.name}, k.ended...), ".") + "-" + k.given.String()
}

// excludes reports whether a message is not for this client, under a sid that the hub does not know.
func (k *sinceClock) excludes(message *eventlog.Message) bool {
	return slices.Contains(message.Excluded, k.aliases[0]) || slices.Contains(message.Excluded, k.aliases[1])
}

// start turns a since into a start. The zero start, which the log refuses, means that it cannot be known.
func (k *sinceClock) start(since, now time.Time) eventlog.Start {
	if k.firstSince.IsZero() && now.Sub(k.opened) < resubscribeWindow {
		k.firstSince = since
	}
	switch first, fast := since.Equal(k.firstSince), since.Sub(now) > sinceMargin; {
	case first && !k.brought.at.IsZero():
		if k.brought.reached || since.After(k.brought.at) {
			since = k.brought.at
		}
	case first && k.reconnected && fast:
		return eventlog.Start{}
	case first && k.reconnected:
		since = since.Add(-sinceMargin)
	case first && fast:
		since = k.opened.Truncate(time.Second)
	}
	k.outdated = k.outdated || since.Sub(k.given.at) > sinceMargin
	return eventlog.Start{Since: since}
}

func (c *session) welcomeFrame(sid string) *socket.Frame {
	if !c.extended && c.resumer == nil {
		return plainWelcome
	}
	return c.welcomeWith(sid)
}

func (c *session) welcomeWith(sid string) *socket.Frame {
	return text(`{"type":"welcome","sid":` + quote(sid) + `,"replica":` + quote(c.server.Replica) + `}`)
}

// needsSID reports whether the client may have to resume a stream by its sid. It takes a turn.
func (c *session) needsSID() (needs bool) {
	c.server.Hub.Do(func(*hub.Turn) {
		needs = c.clock.quietStreams > 0 || !c.clock.brought.at.IsZero() || len(c.clock.ended) > 0
	})
	return needs
}

// renewSID is for a connection that has been sent everything.
func (c *session) renewSID(t *hub.Turn) {
	if k := &c.clock; k.quietStreams > 0 && (k.outdated || !k.given.reached || time.Since(k.given.at) > renewSIDAfter) {
		k.given.reached, k.outdated = true, false
		if recently := time.Now().Add(-sinceMargin); recently.After(k.given.at) {
			k.given.at = recently
		}
		c.sendSID(t)
	}
}

func (c *session) sendSID(t *hub.Turn) {
	k := &c.clock
	k.aliases = [2]eventlog.Address{eventlog.ConnectionAddress(k.sid()), k.aliases[0]}
	t.Send(c.conn, c.welcomeWith(k.sid()))
}
