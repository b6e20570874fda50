package transmit

import (
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/log"
)

// An event's id holds all that is needed to resume: which channels the client has, and how far it has each.
//
//	id    = group *("," group) ";" asOf *"!"
//	group = cursor "~" *tag
//
// Live channels share one group. One that is being replayed, or has not been asked for again yet, keeps its own cursor.
const (
	tagLength   = 8
	tagAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	// These two keep an id within the 8 KiB that proxies allow a header.
	maxChannels, maxGroups = 512, 100
)

// nowhere is the cursor of a channel whose place is not known. Resuming from it gives a gap event.
var nowhere log.Cursor

// tag stands for a channel in an id. It grants nothing: a subscribe is always authorized.
type tag string

func tagOf(name string) tag {
	sum := sha256.Sum256([]byte(name))
	return tag(base64.RawURLEncoding.EncodeToString(sum[:tagLength*3/4]))
}

type eventID struct {
	cursors map[tag]log.Cursor
	// latest is the furthest position in the id.
	latest int64
	// asOf is a time before which every subscribe and unsubscribe is in the id.
	asOf time.Time
	// prompts counts the times that the stream was closed to make the client send its channels.
	prompts int
}

func parseEventID(text string) (id eventID, ok bool) {
	groups, rest, _ := strings.Cut(text, ";")
	stamp := strings.TrimRight(rest, "!")
	seconds, err := strconv.ParseUint(stamp, 36, 40)
	if err != nil {
		return eventID{}, false
	}
	id = eventID{cursors: map[tag]log.Cursor{}, asOf: time.Unix(int64(seconds), 0), prompts: len(rest) - len(stamp)}
	for group := range strings.SplitSeq(groups, ",") {
		head, tags, found := strings.Cut(group, "~")
		cursor, valid := log.ParseCursor(head)
		if !found || !valid || len(tags)%tagLength != 0 || len(id.cursors)+len(tags)/tagLength > maxChannels ||
			strings.Trim(tags, tagAlphabet) != "" {
			return eventID{}, false
		}
		for ; tags != ""; tags = tags[tagLength:] {
			// A copy, so that a stream does not keep the whole header.
			id.cursors[tag(strings.Clone(tags[:tagLength]))] = cursor
		}
		id.latest = max(id.latest, cursor.Position)
	}
	return id, true
}

// idSuffix is what follows the first group's cursor, which is the part of an id that all clients share.
func idSuffix(first []byte, others map[log.Cursor][]byte, asOf time.Time, prompts int) []byte {
	suffix := append([]byte{'~'}, first...)
	var surplus []byte
	groups := 0
	for cursor, tags := range others {
		if groups++; groups > maxGroups {
			surplus = append(surplus, tags...)
		} else {
			suffix = appendGroup(suffix, cursor, tags)
		}
	}
	if surplus != nil {
		suffix = appendGroup(suffix, nowhere, surplus)
	}
	suffix = strconv.AppendInt(append(suffix, ';'), asOf.Unix(), 36)
	return append(suffix, strings.Repeat("!", prompts)...)
}

func appendGroup(id []byte, cursor log.Cursor, tags []byte) []byte {
	return append(append(id, ","+cursor.String()+"~"...), tags...)
}
