package sse

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

// An event's id holds all that is needed to resume: which channels the client has, and how far it has each.
//
//	id    = group *("," group) ";" asOf *"!" [";" 1*tag]
//	group = start "@" [position] "~" *(tag seal) | start "~" *tag
//	start = cursor | "t" milliseconds
//
// Live channels share one group. One that is being replayed, or has not been asked for again yet, keeps its own start.
// A seal proves that the client had the channel at the position, which is the start's own unless it is written out.
const (
	TagLength, sealLength = 8, 6
	tagAlphabet           = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	// MaxChannels is the most that an id holds.
	MaxChannels = 512
	// maxEnded is the most channels that an id remembers as ended.
	maxEnded = 64
	// groupsBytes keeps an id within the 8 KiB that proxies allow a header. groupBytes is the most that a group adds to its channels.
	groupsBytes, groupBytes = 8000, 36
)

// Tag stands for a channel in an id. It grants nothing: a subscribe is always authorized.
type Tag string

// TagOf returns the tag of a channel's name.
func TagOf(name string) Tag {
	sum := sha256.Sum256([]byte(name))
	return Tag(base64.RawURLEncoding.EncodeToString(sum[:TagLength*3/4]))
}

func (t Tag) seal(sealer *auth.Sealer, position int64) string {
	return sealer.Seal(binary.BigEndian.Uint64([]byte(t)), position, sealLength)
}

// Place is how far a client has a channel, as the history that it would ask for next.
// The zero Place is not known, and resuming from it gives a gap event.
type Place hub.History

// At is the place of a client that has been given a channel up to a cursor.
func At(cursor eventlog.Cursor) Place {
	return Place{Start: eventlog.Start{Cursor: cursor}, Reach: auth.Unlimited}
}

// position is what a seal covers. That of a time is negative, so that no seal serves both a time and a cursor.
func (p Place) position() int64 {
	if p.Since.IsZero() {
		return p.Cursor.Position
	}
	return -1 - p.Since.UnixMilli()
}

func (p Place) start() string {
	if p.Since.IsZero() {
		return p.Cursor.String()
	}
	return "t" + strconv.FormatInt(p.Since.UnixMilli(), 10)
}

func parseStart(text string) (at Place, ok bool) {
	if digits, found := strings.CutPrefix(text, "t"); found {
		if milliseconds, err := strconv.ParseUint(digits, 10, 44); err == nil {
			at.Since = time.UnixMilli(int64(milliseconds))
			return at, true
		}
	}
	at.Cursor, ok = eventlog.ParseCursor(text)
	return at, ok
}

// ID is an event's id.
type ID struct {
	Places map[Tag]Place
	// Latest is the furthest position in the id.
	Latest int64
	Notes
}

// Notes is what else an id holds. The first two are for a client that changes its channels while the stream is open, as Transmit's does.
type Notes struct {
	// AsOf is a time before which every subscribe and unsubscribe is in the id.
	AsOf time.Time
	// Prompts counts the times that the stream was closed to make the client send its channels.
	Prompts int
	// Ended are the channels that the app has ended, and that the client would otherwise have again when it resumes.
	Ended []Tag
}

func parseID(text string, sealer *auth.Sealer, policy *auth.Policy) (id ID, ok bool) {
	groups, rest, _ := strings.Cut(text, ";")
	rest, ended, _ := strings.Cut(rest, ";")
	stamp := strings.TrimRight(rest, "!")
	seconds, err := strconv.ParseUint(stamp, 36, 40)
	if err != nil || len(ended)%TagLength != 0 || len(ended) > maxEnded*TagLength || strings.Trim(ended, tagAlphabet) != "" {
		return ID{}, false
	}
	id = ID{Places: map[Tag]Place{}, Notes: Notes{AsOf: time.Unix(int64(seconds), 0), Prompts: len(rest) - len(stamp)}}
	for channel := range slices.Chunk([]byte(ended), TagLength) {
		id.Ended = append(id.Ended, Tag(channel))
	}
	for group := range strings.SplitSeq(groups, ",") {
		if !id.addGroup(group, sealer, policy) {
			return ID{}, false
		}
	}
	return id, true
}

func (id *ID) addGroup(group string, sealer *auth.Sealer, policy *auth.Policy) (ok bool) {
	head, channels, found := strings.Cut(group, "~")
	head, position, sealed := strings.Cut(head, "@")
	start, valid := parseStart(head)
	sealedAt, err := strconv.ParseInt(cmp.Or(position, strconv.FormatInt(start.position(), 36)), 36, 64)
	width := TagLength
	if sealed {
		width += sealLength
	}
	// A seal holds for its own start, and that of a cursor for later cursors too.
	covered := sealedAt == start.position() || 0 <= sealedAt && sealedAt < start.position()
	if !found || !valid || err != nil || !covered || len(channels)%width != 0 ||
		len(id.Places)+len(channels)/width > MaxChannels || strings.Trim(channels, tagAlphabet) != "" {
		return false
	}
	for ; channels != ""; channels = channels[width:] {
		// A copy, so that a stream does not keep the whole header.
		channel, at := Tag(strings.Clone(channels[:TagLength])), start
		at.Reach = policy.HistoryReach(channels[TagLength:width], channel.seal(sealer, sealedAt))
		if sealed && at.Reach != auth.Unlimited {
			at = Place{}
		}
		id.Places[channel] = at
	}
	id.Latest = max(id.Latest, start.Cursor.Position)
	return true
}

// idSuffix is what follows the first group's cursor, which is the part of an id that all clients share.
// That group is sealed at a position which its cursor has reached, so that the suffix serves later events too.
func idSuffix(sealer *auth.Sealer, first []Tag, reached int64, others map[Place][]Tag, notes Notes) []byte {
	suffix := appendSealed(strconv.AppendInt([]byte{'@'}, reached, 36), sealer, first, reached)
	room := groupsBytes - len(first)*(TagLength+sealLength) - len(notes.Ended)*TagLength
	for _, tags := range others {
		room -= len(tags) * (TagLength + sealLength)
	}
	var surplus []Tag
	for at, tags := range others {
		switch room -= groupBytes; {
		case room < 0:
			surplus = append(surplus, tags...)
		case at.Reach == auth.Unlimited:
			suffix = appendSealed(append(suffix, ","+at.start()+"@"...), sealer, tags, at.position())
		default:
			suffix = appendUnsealed(suffix, at, tags)
		}
	}
	if surplus != nil {
		suffix = appendUnsealed(suffix, Place{}, surplus)
	}
	suffix = strconv.AppendInt(append(suffix, ';'), notes.AsOf.Unix(), 36)
	if suffix = append(suffix, strings.Repeat("!", notes.Prompts)...); len(notes.Ended) > 0 {
		suffix = append(suffix, ';')
	}
	for _, channel := range notes.Ended {
		suffix = append(suffix, channel...)
	}
	return suffix
}

func appendSealed(id []byte, sealer *auth.Sealer, tags []Tag, position int64) []byte {
	id = append(id, '~')
	for _, channel := range tags {
		id = append(append(id, channel...), channel.seal(sealer, position)...)
	}
	return id
}

func appendUnsealed(id []byte, at Place, tags []Tag) []byte {
	id = append(id, ","+at.start()+"~"...)
	for _, channel := range tags {
		id = append(id, channel...)
	}
	return id
}
