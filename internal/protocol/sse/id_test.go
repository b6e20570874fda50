package sse

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
)

func TestSSE(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Server-sent events")
}

var sealer = auth.NewSealer([16]byte{1})

func parse(text string) (ID, bool) {
	return parseID(text, sealer, auth.NewPolicy(&config.Settings{Config: config.Default()}))
}

func format(id ID) string {
	groups := map[Place][]Tag{}
	for name, at := range id.Places {
		groups[at] = append(groups[at], name)
	}
	return eventlog.Cursor{Position: id.Latest}.String() + string(idSuffix(sealer, nil, id.Latest, groups, id.Notes))
}

var _ = Describe("An event id", func() {
	DescribeTable("fits a proxy's header with every channel at a place of its own, and gives up places rather than channels", func(channels, kept int) {
		id := ID{Places: map[Tag]Place{}, Latest: math.MaxInt64, Notes: Notes{AsOf: time.Now(), Prompts: 2}}
		for i := range channels {
			id.Places[TagOf(fmt.Sprint(i))] = At(eventlog.Cursor{Epoch: -1, Position: math.MaxInt64 - int64(i)})
		}
		text := format(id)
		Expect(len("Last-Event-ID: " + text + "\r\n")).To(BeNumerically("<", 8<<10))

		parsed, ok := parse(text)
		Expect(ok).To(BeTrue())
		Expect(parsed.Places).To(HaveLen(channels))
		maps.DeleteFunc(parsed.Places, func(_ Tag, at Place) bool { return at.Start == eventlog.Start{} })
		Expect(parsed.Places).To(HaveLen(kept))
		for name, at := range parsed.Places {
			Expect(at).To(Equal(id.Places[name]))
		}
	}, Entry(nil, 160, 160), Entry(nil, 300, 105), Entry(nil, MaxChannels, 23))

	It("proves a place only for the channel that it was given for, and from there on", func() {
		mine, other := TagOf("mine"), TagOf("other")
		suffix := string(idSuffix(sealer, []Tag{mine}, 7, nil, Notes{AsOf: time.Now()}))
		placesIn := func(text string) map[Tag]Place {
			id, _ := parse(text)
			return id.Places
		}
		Expect(placesIn("a.9" + suffix)).To(Equal(map[Tag]Place{mine: At(eventlog.Cursor{Epoch: 10, Position: 9})}))
		Expect(placesIn("a.6" + suffix)).To(BeEmpty())
		Expect(placesIn("a.6" + strings.Replace(suffix, "@7", "@6", 1))).To(Equal(map[Tag]Place{mine: {}}))
		Expect(placesIn("a.9" + strings.Replace(suffix, string(mine), string(other), 1))).To(Equal(map[Tag]Place{other: {}}))
		Expect(placesIn("t9" + suffix)).To(BeEmpty())
		Expect(placesIn("a.9~" + string(other) + ";1")).To(Equal(map[Tag]Place{other: {Start: eventlog.Start{Cursor: eventlog.Cursor{Epoch: 10, Position: 9}}, Reach: 30 * time.Second}}))
	})

	It("proves a time only for that time, and never for a cursor", func() {
		mine, waiting := TagOf("mine"), Place{Start: eventlog.Start{Since: time.UnixMilli(9)}, Reach: auth.Unlimited}
		text := format(ID{Places: map[Tag]Place{mine: waiting}, Notes: Notes{AsOf: time.Now()}})
		id, _ := parse(text)
		Expect(id.Places).To(Equal(map[Tag]Place{mine: waiting}))
		for _, start := range []string{"t8@", "t8@-a", "t10@-a", "a.9@", "a.9@-a"} {
			id, _ := parse(strings.Replace(text, "t9@", start, 1))
			Expect(id.Places[mine]).To(BeZero(), start)
		}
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
		Entry("with too many channels", "a.1~"+strings.Repeat("AAAAAAAA", MaxChannels+1)+";1"),
	)
})

// What a client sends comes back in later ids, so it must not be able to break out of one.
func FuzzParseID(f *testing.F) {
	for _, seed := range []string{"", "0.0~;0", "1z.7~AAAAAAAAbbbbbbbb,2.3~CCCCCCCC;tsk3a1!!", "1.-1~AAAA\nAAA;1", "1.9@7~AAAAAAAAbbbbbb;1", "t5~AAAAAAAA,t7@~BBBBBBBBbbbbbb;1", "1.1~;zzzzzzzzzzzzzz"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, ok := parse(text)
		if !ok {
			return
		}
		written := format(id)
		again, ok := parse(written)
		if !ok || strings.ContainsAny(written, "\r\n\x00 ") || len(id.Places) > MaxChannels ||
			len(again.Places) != len(id.Places) || again.Latest != id.Latest || !again.AsOf.Equal(id.AsOf) || again.Prompts != id.Prompts {
			t.Fatalf("%q was read as %v, written as %q and read again as %v", text, id, written, again)
		}
		for name, cursor := range again.Places {
			if cursor != id.Places[name] && cursor.Start != (eventlog.Start{}) {
				t.Fatalf("%q moved %s to %v", text, name, cursor)
			}
		}
	})
}
