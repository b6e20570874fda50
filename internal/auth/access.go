package auth

import (
	"strings"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// The Action Cable channels that a relay can serve by itself.
const (
	TurboChannel  = "Turbo::StreamsChannel"
	PubSubChannel = "$pubsub"
)

// Grant is how a subscribe that was not refused goes on.
type Grant struct {
	// Stream is what the relay opens. If it is empty, the app must be asked.
	Stream string
	// Public says that anyone would have been let in.
	Public bool
}

// Identifier is what decides an Action Cable subscribe.
type Identifier struct {
	// Channel is a class name. Signed and Plain are the params signed_stream_name and stream_name.
	Channel, Signed, Plain string
}

// DecideCable decides a subscribe on a connection whose login the policy Accepts.
func (p *Policy) DecideCable(wanted Identifier) (Grant, *Refusal) {
	switch wanted.Channel {
	case TurboChannel:
		// An app may have patched this channel to ask for more than a signature.
		if p.CallsRails() && (!p.TrustsSignatures() || len(p.StreamKeys) == 0) {
			return Grant{}, nil
		}
		return p.bySignature(wanted.Signed)
	case PubSubChannel:
		if wanted.Signed != "" {
			return p.bySignature(wanted.Signed)
		}
		return p.byPattern(wanted.Plain)
	}
	// The app's own Action Cable can run any channel.
	if !p.UsesCable() && !p.rpcChannels[wanted.Channel] {
		return Grant{}, &Refusal{Cause: causeUnlistedChannel, Name: wanted.Channel}
	}
	return Grant{}, nil
}

// DecideTransmit decides a subscribe to a plain or signed name.
func (p *Policy) DecideTransmit(name string) (Grant, *Refusal) {
	_, signed := p.Verify(name)
	switch {
	case signed && !p.Accepts(Anonymous):
		return Grant{}, &Refusal{Cause: causeNeedsLogin}
	case signed:
		return p.bySignature(name)
	case p.IsPublic(name):
		return p.byPattern(name)
	case p.Auth.Webhook != nil:
		return Grant{}, checkName(name)
	case looksSigned(name):
		return Grant{}, &Refusal{Cause: causeWrongSignature}
	}
	return Grant{}, &Refusal{Cause: causeNotPublic}
}

// DecideEvents decides one of the plain or signed names in the URL of /events. It opens what $pubsub would open
// for that login, and with no login what Transmit gives to anyone.
func (p *Policy) DecideEvents(login Login, name string) (grant Grant, refusal *Refusal) {
	// A + that was not percent-encoded has become a space, which no signed name has.
	signed := strings.ReplaceAll(strings.TrimSpace(name), " ", "+")
	if _, genuine := p.Verify(signed); genuine || looksSigned(signed) && !p.IsPublic(name) {
		grant, refusal = p.bySignature(signed)
	} else {
		grant, refusal = p.byPattern(name)
	}
	switch {
	case refusal != nil:
		return Grant{}, refusal
	// With rails.cableURL the app checks each connection, even one that has a token.
	case p.Accepts(login) && !p.UsesCable(), grant.Public && p.IsPublic(p.StreamChannel(name)):
		return grant, nil
	case p.Auth.RequireJWT && login != ByToken:
		return Grant{}, &Refusal{Cause: causeNoToken}
	}
	return Grant{}, &Refusal{Cause: causeEventsLogin}
}

// MayHaveAdmitted reports whether a Transmit subscription to name can exist. One outlasts the rule or key
// that admitted it, so the policies that this one replaced count too.
func (p *Policy) MayHaveAdmitted(name string) bool {
	for _, policy := range append([]*Policy{p}, p.replaced...) {
		if _, refusal := policy.DecideTransmit(name); refusal == nil {
			return true
		}
	}
	return false
}

func (p *Policy) bySignature(signed string) (Grant, *Refusal) {
	if !p.TrustsSignatures() {
		return Grant{}, &Refusal{Cause: causeAppDecides}
	}
	stream, ok := p.Verify(signed)
	if !ok {
		return Grant{}, &Refusal{Cause: causeWrongSignature}
	}
	return Grant{Stream: stream}, checkName(stream)
}

func (p *Policy) byPattern(name string) (Grant, *Refusal) {
	if !p.IsPublic(name) {
		return Grant{}, &Refusal{Cause: causeNotPublic}
	}
	return Grant{Stream: name, Public: true}, checkName(name)
}

func checkName(name string) *Refusal {
	if err := eventlog.ValidateChannel(name); err != nil {
		return &Refusal{Cause: err.Error()}
	}
	if IsInternal(name) {
		return &Refusal{Cause: causeInternal}
	}
	return nil
}

// Rooms are the streams on which a subscription may whisper and be present. Either may be empty.
type Rooms struct{ Whisper, Presence string }

// RoomsOf returns what the settings allow the subscribers of a Turbo or $pubsub stream.
func (p *Policy) RoomsOf(stream string) (rooms Rooms) {
	if matches(p.whisper, stream) {
		rooms.Whisper = stream
	}
	if matches(p.presence, stream) {
		rooms.Presence = stream
	}
	return rooms
}

// Watches reports whether the app is to be told who is on a stored channel, and gives its name without rails.channelPrefix.
func (p *Policy) Watches(channel string) (stream string, watched bool) {
	if p.watched == nil {
		return "", false
	}
	stream, prefixed := strings.CutPrefix(channel, p.StreamChannel(""))
	return stream, prefixed && matches(p.watched, stream) && checkName(stream) == nil
}
