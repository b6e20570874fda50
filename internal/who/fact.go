package who

import (
	"net/url"
	"strings"
)

// fact is something that lasts while any relay holds a seat for it: a channel is occupied, a Transmit client is
// connected, or it is subscribed to a channel. The store announces the first seat and the last, once for all relays.
type fact struct{ uid, channel string }

// member names a fact in full, since a leave is announced with nothing else. A uid may be any bytes, so it is escaped.
func (f fact) member() string { return url.QueryEscape(f.uid) + " " + f.channel }

func parseFact(member string) fact {
	escaped, channel, _ := strings.Cut(member, " ")
	uid, _ := url.QueryUnescape(escaped) // A relay escaped it.
	return fact{uid, channel}
}

// event is what the app reads.
type event struct {
	Event   string `json:"event"`
	Channel string `json:"channel,omitempty"`
	UID     string `json:"uid,omitempty"`
}

// event says that the fact has begun, or that it has ended.
func (f fact) event(begun bool) event {
	beginning, end := "subscribe", "unsubscribe"
	switch {
	case f.uid == "":
		beginning, end = "occupied", "empty"
	case f.channel == "":
		beginning, end = "connect", "disconnect"
	}
	if begun {
		return event{beginning, f.channel, f.uid}
	}
	return event{end, f.channel, f.uid}
}
