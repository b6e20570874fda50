package transmit

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/tidewire/tidewire/internal/log"
)

// An event's id holds all that is needed to resume: which channels the client has, and how far it has each.
//
//	id    = group *("," group) [",!"]
//	group = cursor "~" *tag
//
// Live channels share one group. One that is being replayed, or has not been asked for again yet, keeps its own cursor.
const (
	tagLength = 8
	// promptedMark says that the stream was already closed once to make the client send its channels.
	promptedMark = "!"
)

// tag stands for a channel in an id. It grants nothing: a subscribe is always authorized.
type tag string

func tagOf(name string) tag {
	sum := sha256.Sum256([]byte(name))
	return tag(base64.RawURLEncoding.EncodeToString(sum[:tagLength*3/4]))
}

type eventID struct {
	cursors map[tag]log.Cursor
	// latest is the furthest position in the id.
	latest   int64
	prompted bool
}

func parseEventID(text string) (id eventID, ok bool) {
	text, id.prompted = strings.CutSuffix(text, ","+promptedMark)
	id.cursors = map[tag]log.Cursor{}
	for group := range strings.SplitSeq(text, ",") {
		head, tags, found := strings.Cut(group, "~")
		cursor, valid := log.ParseCursor(head)
		if !found || !valid || len(tags)%tagLength != 0 || len(id.cursors)+len(tags)/tagLength > maxChannels ||
			strings.ContainsFunc(tags, func(r rune) bool { return !strings.ContainsRune(tagAlphabet, r) }) {
			return eventID{}, false
		}
		for ; tags != ""; tags = tags[tagLength:] {
			id.cursors[tag(tags[:tagLength])] = cursor
		}
		id.latest = max(id.latest, cursor.Position)
	}
	return id, true
}

const tagAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

// idSuffix is what follows the first group's cursor, which is the part of an id that all clients share.
func idSuffix(first []byte, others map[log.Cursor][]byte, prompted bool) []byte {
	suffix := append([]byte{'~'}, first...)
	for cursor, tags := range others {
		suffix = append(append(suffix, ","+cursor.String()+"~"...), tags...)
	}
	if prompted {
		suffix = append(suffix, ","+promptedMark...)
	}
	return suffix
}
