package rails_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// converse plays one script, and returns every frame but pings.
func converse(url string) (frames []string) {
	GinkgoHelper()
	dial := func(user string) *wire.Cable {
		options := AsUser(user)
		if options.Header.Set("Origin", url); user == "" {
			options.Header.Del("Cookie")
		}
		cable := DialCable(url, options)
		frames = append(frames, "subprotocol "+cable.Subprotocol, Next(cable.Frames).Raw)
		return cable
	}
	toTheEnd := func(cable *wire.Cable) {
		for frame := range cable.Frames {
			frames = append(frames, frame.Raw)
		}
		frames = append(frames, "closed")
	}
	toTheEnd(dial(""))

	cable := dial("1")
	command := func(name, identifier, data string) string {
		return fmt.Sprintf(`{"command":%q,"identifier":%q,"data":%q}`, name, identifier, data)
	}
	lobby, study, spaced := Room("lobby"), Room("study"), `{ "room": "é", "channel": "RoomChannel" }`
	// A step's answers are awaited. Any answer to a silent step would show in the next one's place.
	for _, step := range []struct {
		text    string
		answers int
	}{
		{command("subscribe", lobby, ""), 1},
		{command("subscribe", lobby, ""), 0},
		{command("subscribe", study, ""), 1},
		{command("subscribe", spaced, ""), 1},
		{command("subscribe", Room("secret"), ""), 1},
		{command("subscribe", Room("secret"), ""), 1},
		{command("message", lobby, `{"action":"speak","text":"héllo"}`), 1},
		{command("message", spaced, `{"action":"speak","text":"spaced"}`), 1},
		{command("message", lobby, `{"action":"tally"}`), 1},
		{command("message", study, `{"action":"tally"}`), 1},

		{`not JSON`, 0},
		{`[]`, 0},
		{`null`, 0},
		{`{}`, 0},
		{`{"command":"subscribe"}`, 0},
		{`{"command":"subscribe","identifier":{"channel":"RoomChannel"}}`, 0},
		{`{"command":"message","identifier":` + fmt.Sprintf("%q", lobby) + `}`, 0},
		{`{"command":"message","identifier":` + fmt.Sprintf("%q", lobby) + `,"data":{"action":"tally"}}`, 0},
		{command("dance", lobby, ""), 0},
		{command("history", lobby, ""), 0},
		{command("presence", lobby, ""), 0},
		{command("subscribe", `not JSON`, ""), 0},
		{command("subscribe", `{}`, ""), 0},
		{command("subscribe", wire.Identifier("NoSuchChannel"), ""), 0},
		{command("subscribe", Room("broken"), ""), 0},
		{command("unsubscribe", Room("never"), ""), 0},
		{command("message", Room("never"), `{"action":"tally"}`), 0},
		{command("message", Room("secret"), `{"action":"tally"}`), 0},
		{command("message", lobby, `not JSON`), 0},
		{command("message", lobby, `{"action":"no_such_action"}`), 0},
		{command("message", lobby, `{"action":"boom"}`), 0},
		{command("message", lobby, `{"action":"tally"}`), 1},

		{command("message", lobby, `{"action":"unfollow","stream":"room:lobby"}`), 0},
		{command("message", lobby, `{"action":"speak","text":"unheard"}`), 0},
		{command("unsubscribe", study, ""), 0},
		{command("message", study, `{"action":"tally"}`), 0},
		{command("subscribe", study, ""), 1},
		{command("message", study, `{"action":"tally"}`), 1},
		{command("message", study, `{"action":"speak","text":"back"}`), 1},
		{command("message", study, `{"action":"quit"}`), 1},
	} {
		Expect(cable.SendText(step.text)).To(Succeed())
		for range step.answers {
			frames = append(frames, Next(cable.Frames).Raw)
		}
	}
	toTheEnd(cable)
	return frames
}

var _ = Describe("A scripted conversation, bad commands included", func() {
	It("gives the same frames from Tidewire as from a real Action Cable server, byte for byte", func() {
		puma := Must(process.Start(exec.Command("puma", "--bind", "tcp://127.0.0.1:0", "--environment", "production", "testdata/actioncable.ru")))
		DeferCleanup(func() {
			puma.Stop(syscall.SIGKILL)
			GinkgoWriter.Println(puma.Stderr())
		})
		site := StartRailsSite(1, "")
		listening := regexp.MustCompile(`Listening on (http://\S+)\n`)
		Expect(puma.Until(Soon(), "its address", func() bool { return listening.MatchString(puma.Stdout()) })).To(Succeed())

		fromRails := converse(listening.FindStringSubmatch(puma.Stdout())[1])
		Expect(converse(site.Relays[0].URL)).To(Equal(fromRails))
	})

	It("differs as the guide says on a ping, and on a request that is no upgrade", func() {
		r := StartRelay(NewDatabase(), relay.Options{})
		cable := SubscribeCable(r.URL, wire.Options{})
		Expect(cable.Send(wire.Command{Command: "ping"})).To(Succeed())
		Expect(Next(cable.Frames).Raw).To(Equal(`{"type":"pong"}`))
		Expect(http.Get(r.URL + "/cable")).To(HaveHTTPStatus(http.StatusBadRequest))
	})
})
