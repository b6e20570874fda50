package transmit

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
)

func TestTransmit(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Transmit")
}

var sealer = auth.NewSealer([16]byte{1})

func parse(text string) (eventID, bool) {
	return parseEventID(text, sealer)
}

func format(id eventID) string {
	groups := map[place][]tag{}
	for name, at := range id.places {
		groups[at] = append(groups[at], name)
	}
	return eventlog.Cursor{Position: id.latest}.String() + string(idSuffix(sealer, nil, id.latest, groups, id.asOf, id.prompts))
}

var _ = Describe("An event id", func() {
	DescribeTable("fits a proxy's header with every channel at a place of its own, and gives up places rather than channels", func(channels, kept int) {
		id := eventID{places: map[tag]place{}, asOf: time.Now(), latest: math.MaxInt64, prompts: maxPrompts}
		for i := range channels {
			id.places[tagOf(fmt.Sprint(i))] = place{eventlog.Cursor{Epoch: -1, Position: math.MaxInt64 - int64(i)}, true}
		}
		text := format(id)
		Expect(len("Last-Event-ID: " + text + "\r\n")).To(BeNumerically("<", 8<<10))

		parsed, ok := parse(text)
		Expect(ok).To(BeTrue())
		Expect(parsed.places).To(HaveLen(channels))
		maps.DeleteFunc(parsed.places, func(_ tag, at place) bool { return at.Cursor == nowhere })
		Expect(parsed.places).To(HaveLen(kept))
		for name, at := range parsed.places {
			Expect(at).To(Equal(id.places[name]))
		}
	}, Entry(nil, 160, 160), Entry(nil, 300, 105), Entry(nil, maxChannels, 23))

	It("proves a place only for the channel that it was given for, and from there on", func() {
		mine, other := tagOf("mine"), tagOf("other")
		suffix := string(idSuffix(sealer, []tag{mine}, 7, nil, time.Now(), 0))
		placesIn := func(text string) map[tag]place {
			id, _ := parse(text)
			return id.places
		}
		Expect(placesIn("a.9" + suffix)).To(Equal(map[tag]place{mine: {eventlog.Cursor{Epoch: 10, Position: 9}, true}}))
		Expect(placesIn("a.6" + suffix)).To(BeEmpty())
		Expect(placesIn("a.6" + strings.Replace(suffix, "@7", "@6", 1))).To(Equal(map[tag]place{mine: {}}))
		Expect(placesIn("a.9" + strings.Replace(suffix, string(mine), string(other), 1))).To(Equal(map[tag]place{other: {}}))
		Expect(placesIn("a.9~" + string(other) + ";1")).To(Equal(map[tag]place{other: {Cursor: eventlog.Cursor{Epoch: 10, Position: 9}}}))
	})

	DescribeTable("is unreadable", func(text string) {
		_, ok := parse(text)
		Expect(ok).To(BeFalse())
	},
		Entry("when empty", ""),
		Entry("from another server", "42"),
		Entry("without its time", "a.1~AAAAAAAA"),
		Entry("with half a tag", "a.1~AAAA;1"),
		Entry("with a line break in a tag", "a.1~AAA\nAAAA;1"),
		Entry("with a bad cursor", "a.x~AAAAAAAA;1"),
		Entry("with too many channels", "a.1~"+strings.Repeat("AAAAAAAA", maxChannels+1)+";1"),
	)
})

// What a client sends comes back in later ids, so it must not be able to break out of one.
func FuzzParseEventID(f *testing.F) {
	for _, seed := range []string{"", "0.0~;0", "1z.7~AAAAAAAAbbbbbbbb,2.3~CCCCCCCC;tsk3a1!!", "1.-1~AAAA\nAAA;1", "1.9@7~AAAAAAAAbbbbbb;1", "1.1~;zzzzzzzzzzzzzz"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, ok := parse(text)
		if !ok {
			return
		}
		written := format(id)
		again, ok := parse(written)
		if !ok || strings.ContainsAny(written, "\r\n\x00 ") || len(id.places) > maxChannels ||
			len(again.places) != len(id.places) || again.latest != id.latest || !again.asOf.Equal(id.asOf) || again.prompts != id.prompts {
			t.Fatalf("%q was read as %v, written as %q and read again as %v", text, id, written, again)
		}
		for name, cursor := range again.places {
			if cursor != id.places[name] && cursor.Cursor != nowhere {
				t.Fatalf("%q moved %s to %v", text, name, cursor)
			}
		}
	})
}

// A name that is accepted must cross the bus unchanged, and stay text in an event.
func FuzzParsePost(f *testing.F) {
	for _, seed := range []string{
		`{"uid":"1f0e","channel":"chat/1"}`, `{"uid":"u","channel":"a\n\ndata: \"\\\u2028<"}`, "{\"uid\":\"u\",\"channel\":\"\xff\"}",
		`{"uid":1,"channel":[]}`, `null`, `{"uid":"u","channel":"c"} {}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		post, err := parsePost(body)
		if err != nil {
			return
		}
		if post.UID == "" || len(post.UID) > maxUIDBytes || len(post.Channel) > maxNameBytes {
			t.Fatalf("accepted %q", body)
		}
		heard, ok := heardChange(subscribeEntry(eventlog.Address{}, grant{Name: post.Channel}), nowhere)
		if !ok || heard.granted.channel() != post.Channel || heard.tag != tagOf(post.Channel) {
			t.Fatalf("%q crossed the bus as %v", post.Channel, heard)
		}
		frame := formFor(post.Channel).Encode(&eventlog.Message{Payload: []byte("[\r\n]")})
		line, rest, _ := strings.Cut(fmt.Sprintf("%s%s%s", frame.Head, frame.Body, frame.Tail), "\n")
		var event struct{ Channel string }
		err = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &event)
		if err != nil || event.Channel != post.Channel || rest != "id: 0.0" || strings.Contains(line, "\r") {
			t.Fatalf("%q gave the event %q", post.Channel, line)
		}
	})
}
