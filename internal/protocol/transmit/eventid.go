package transmit

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
)

// An event's id holds all that is needed to resume: which channels the client has, and how far it has each.
//
//	id    = group *("," group) ";" asOf *"!"
//	group = cursor "@" [position] "~" *(tag seal) | cursor "~" *tag
//
// Live channels share one group. One that is being replayed, or has not been asked for again yet, keeps its own cursor.
// A seal proves that the client had the channel at the position, which is the cursor's own unless it is written out.
const (
	tagLength, sealLength = 8, 6
	tagAlphabet           = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	maxChannels           = 512
	// groupsBytes keeps an id within the 8 KiB that proxies allow a header. groupBytes is the most that a group adds to its channels.
	groupsBytes, groupBytes = 8000, 36
)

// nowhere is the cursor of a channel whose place is not known. Resuming from it gives a gap event.
var nowhere eventlog.Cursor

// tag stands for a channel in an id. It grants nothing: a subscribe is always authorized.
type tag string

func tagOf(name string) tag {
	sum := sha256.Sum256([]byte(name))
	return tag(base64.RawURLEncoding.EncodeToString(sum[:tagLength*3/4]))
}

func (t tag) seal(sealer *auth.Sealer, position int64) string {
	return sealer.Seal(binary.BigEndian.Uint64([]byte(t)), position, sealLength)
}

// place is how far a client has a channel.
type place struct {
	eventlog.Cursor
	// proven says that the client was given the channel there, rather than only saying so.
	proven bool
}

type eventID struct {
	places map[tag]place
	// latest is the furthest position in the id.
	latest int64
	// asOf is a time before which every subscribe and unsubscribe is in the id.
	asOf time.Time
	// prompts counts the times that the stream was closed to make the client send its channels.
	prompts int
}

func parseEventID(text string, sealer *auth.Sealer) (id eventID, ok bool) {
	groups, rest, _ := strings.Cut(text, ";")
	stamp := strings.TrimRight(rest, "!")
	seconds, err := strconv.ParseUint(stamp, 36, 40)
	if err != nil {
		return eventID{}, false
	}
	id = eventID{places: map[tag]place{}, asOf: time.Unix(int64(seconds), 0), prompts: len(rest) - len(stamp)}
	for group := range strings.SplitSeq(groups, ",") {
		if !id.addGroup(group, sealer) {
			return eventID{}, false
		}
	}
	return id, true
}

func (id *eventID) addGroup(group string, sealer *auth.Sealer) (ok bool) {
	head, channels, found := strings.Cut(group, "~")
	head, position, sealed := strings.Cut(head, "@")
	cursor, valid := eventlog.ParseCursor(head)
	sealedAt, err := strconv.ParseInt(cmp.Or(position, strconv.FormatInt(cursor.Position, 36)), 36, 64)
	width := tagLength
	if sealed {
		width += sealLength
	}
	if !found || !valid || err != nil || sealedAt > cursor.Position || len(channels)%width != 0 ||
		len(id.places)+len(channels)/width > maxChannels || strings.Trim(channels, tagAlphabet) != "" {
		return false
	}
	for ; channels != ""; channels = channels[width:] {
		// A copy, so that a stream does not keep the whole header.
		channel, at := tag(strings.Clone(channels[:tagLength])), place{Cursor: cursor}
		if sealed {
			if at.proven = hmac.Equal([]byte(channels[tagLength:width]), []byte(channel.seal(sealer, sealedAt))); !at.proven {
				at.Cursor = nowhere
			}
		}
		id.places[channel] = at
	}
	id.latest = max(id.latest, cursor.Position)
	return true
}

// idSuffix is what follows the first group's cursor, which is the part of an id that all clients share.
// That group is sealed at a position which its cursor has reached, so that the suffix serves later events too.
func idSuffix(sealer *auth.Sealer, first []tag, reached int64, others map[place][]tag, asOf time.Time, prompts int) []byte {
	suffix := appendSealed(strconv.AppendInt([]byte{'@'}, reached, 36), sealer, first, reached)
	room := groupsBytes - len(first)*(tagLength+sealLength)
	for _, tags := range others {
		room -= len(tags) * (tagLength + sealLength)
	}
	var surplus []tag
	for at, tags := range others {
		switch room -= groupBytes; {
		case room < 0:
			surplus = append(surplus, tags...)
		case at.proven:
			suffix = appendSealed(append(suffix, ","+at.String()+"@"...), sealer, tags, at.Position)
		default:
			suffix = appendUnsealed(suffix, at.Cursor, tags)
		}
	}
	if surplus != nil {
		suffix = appendUnsealed(suffix, nowhere, surplus)
	}
	suffix = strconv.AppendInt(append(suffix, ';'), asOf.Unix(), 36)
	return append(suffix, strings.Repeat("!", prompts)...)
}

func appendSealed(id []byte, sealer *auth.Sealer, tags []tag, position int64) []byte {
	id = append(id, '~')
	for _, channel := range tags {
		id = append(append(id, channel...), channel.seal(sealer, position)...)
	}
	return id
}

func appendUnsealed(id []byte, cursor eventlog.Cursor, tags []tag) []byte {
	id = append(id, ","+cursor.String()+"~"...)
	for _, channel := range tags {
		id = append(id, channel...)
	}
	return id
}
