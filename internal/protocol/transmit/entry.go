package transmit

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

// The kinds of control entry that are addressed to a stream. The body of a subscribe or an unsubscribe
// starts with the channel's tag, which is all that a recall reads. A subscribe goes on with its grant.
const (
	subscribeKind   = "subscribe"
	unsubscribeKind = "unsubscribe"
	restartKind     = "restart"
)

// grant is an authorized subscribe.
type grant struct {
	// Name is what the client calls the channel.
	Name string `json:"name"`
	// Signed is the channel that Name stands for, if that is a signed name.
	Signed string `json:"signed,omitempty"`
}

func (g grant) channel() string { return cmp.Or(g.Signed, g.Name) }

func subscribeEntry(address eventlog.Address, granted grant) eventlog.Control {
	encoded, _ := json.Marshal(granted) // Strings always encode.
	return eventlog.Control{Kind: subscribeKind, Address: address, Body: append([]byte(sse.TagOf(granted.Name)), encoded...)}
}

func unsubscribeEntry(address eventlog.Address, name string) eventlog.Control {
	return eventlog.Control{Kind: unsubscribeKind, Address: address, Body: []byte(sse.TagOf(name))}
}

// change is a subscribe or an unsubscribe, as the holder of the stream reads it.
type change struct {
	tag       sse.Tag
	subscribe bool
	// at is the cursor that stood before the entry.
	at eventlog.Cursor
	// granted is missing from a change that was recalled, so that no stream inherits an authorization.
	granted grant
	form    sse.JSON
}

func recalledChange(entry eventlog.Recalled) (_ change, ok bool) {
	if len(entry.Body) < sse.TagLength || entry.Kind != subscribeKind && entry.Kind != unsubscribeKind {
		return change{}, false
	}
	return change{tag: sse.Tag(entry.Body[:sse.TagLength]), subscribe: entry.Kind == subscribeKind, at: entry.Anchor}, true
}

func heardChange(entry eventlog.Control, at eventlog.Cursor) (heard change, ok bool) {
	heard, ok = recalledChange(eventlog.Recalled{Kind: entry.Kind, Body: entry.Body, Anchor: at})
	if ok && heard.subscribe {
		ok = json.Unmarshal(entry.Body[sse.TagLength:], &heard.granted) == nil && heard.granted.Name != ""
		heard.form = sse.Envelope(heard.granted.Name)
	}
	return heard, ok
}

// lastHeard lets the streams of one uid share an entry's names, and the work of reading them. It belongs to the turn.
type lastHeard struct {
	entry      eventlog.Control
	change     change
	understood bool
}

func (l *lastHeard) read(entry eventlog.Control, at eventlog.Cursor) (_ change, ok bool) {
	if entry.Kind != l.entry.Kind || !bytes.Equal(entry.Body, l.entry.Body) {
		l.entry = entry
		l.change, l.understood = heardChange(entry, at)
	}
	l.change.at = at
	return l.change, l.understood
}
