package rails_test

import (
	"fmt"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// step is a command, and how many frames answer it. Any answer to a silent step would show in the next one's place.
type step struct {
	text    string
	answers int
}

func command(name, identifier, data string) string {
	return fmt.Sprintf(`{"command":%q,"identifier":%q,"data":%q}`, name, identifier, data)
}

// converse is refused as a visitor, and then plays a script that ends its socket. It returns every frame but pings.
func converse(url string, script []step) (frames []string) {
	GinkgoHelper()
	for user, steps := range [][]step{nil, script} {
		cable := DialCable(url, InBrowser(url, []string{"", "1"}[user]))
		frames = append(frames, "subprotocol "+cable.Subprotocol, Next(cable.Frames).Raw)
		for _, step := range steps {
			Expect(cable.SendText(step.text)).To(Succeed())
			for range step.answers {
				frames = append(frames, Next(cable.Frames).Raw)
			}
		}
		for frame := range cable.Frames {
			frames = append(frames, frame.Raw)
		}
		frames = append(frames, "closed")
	}
	return frames
}

func basicScript() []step {
	lobby, study, spaced := Room("lobby"), Room("study"), `{ "room": "é", "channel": "RoomChannel" }`
	return []step{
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
		{command("message", lobby, `{"action":"tally"}`), 1},
		{command("message", lobby, `{"action":"speak","text":"unheard"}`), 0},
		{command("unsubscribe", study, ""), 0},
		{command("message", study, `{"action":"tally"}`), 0},
		{command("subscribe", study, ""), 1},
		{command("message", study, `{"action":"tally"}`), 1},
		{command("message", study, `{"action":"speak","text":"back"}`), 1},
		{command("message", study, `{"action":"quit"}`), 1},
	}
}

// channelScript has what only the app's own Action Cable can run.
func channelScript() []step {
	lobby, inbox := Room("lobby"), wire.Identifier("InboxChannel")
	signed := wire.Sign(StreamKey, "board")
	subscribe := func(identifier string, answers int) step { return step{command("subscribe", identifier, ""), answers} }
	shout := func(stream, text string, answers int) step {
		return step{command("message", lobby, fmt.Sprintf(`{"action":"shout","stream":%q,"text":%q}`, stream, text)), answers}
	}
	// Once the tally has come, the commands before it have run.
	tally := step{command("message", lobby, `{"action":"tally"}`), 1}
	return []step{
		subscribe(lobby, 1), tally, tally,

		subscribe(wire.Identifier("FilterChannel"), 1),
		shout("room:filtered", "2: not yours", 0), shout("room:filtered", "1: yours", 1),
		subscribe(wire.Identifier("RedactingChannel"), 1), shout("room:redacted", "private", 1),
		subscribe(wire.Identifier("ClockChannel"), 3),

		subscribe(inbox, 1), {command("message", inbox, `{"action":"notify"}`), 1},
		{command("message", inbox, `{"action":"mute"}`), 0}, tally, {command("message", inbox, `{"action":"notify"}`), 0},

		shout("news", "too early", 0), tally,
		{command("message", lobby, `{"action":"follow","stream":"news"}`), 0}, tally, shout("news", "followed", 1),
		{command("message", lobby, `{"action":"follow","stream":"news","only":true}`), 0}, tally,
		shout("room:lobby", "left", 0), shout("news", "still followed", 1),
		{command("message", lobby, `{"action":"unfollow","stream":"news"}`), 0}, tally, shout("news", "unfollowed", 0),

		subscribe(wire.Identifier("RegretChannel"), 1), subscribe(wire.Identifier("GuardedChannel"), 1),
		{command("message", lobby, `{"action":"forge"}`), 1}, shout("room:secret", "secret", 0),

		subscribe(wire.Identifier("AdminStreamsChannel", "signed_stream_name", signed), 1),
		subscribe(wire.Identifier("AdminStreamsChannel", "signed_stream_name", signed+"0", "role", "admin"), 1),
		subscribe(wire.Identifier("AdminStreamsChannel", "signed_stream_name", signed, "role", "admin"), 1),
		shout("board", "<turbo-stream>&</turbo-stream>", 1),

		{command("message", lobby, `{"action":"log_out"}`), 0},
	}
}

var _ = Describe("A scripted conversation, bad commands included", func() {
	inOrder := railsapp.PumaOptions{Workers: 1}

	It("gives the same frames through rails.rpcURL as from a real Action Cable server, byte for byte", func() {
		fromRails := converse(StartPuma(nil, railsapp.PumaOptions{Workers: 1, WithoutInitializer: true}).URL, basicScript())
		Expect(converse(StartRailsSite(1, "").Relays[0].URL, basicScript())).To(Equal(fromRails))
	})

	DescribeTable("gives the same frames through rails.cableURL, and directly from an app that has the initializer", func(script []step) {
		site := StartCableSite(1, inOrder, "")
		plain := railsapp.PumaOptions{Workers: 1, WithoutInitializer: true}
		untouched := StartPuma(nil, plain)
		fromRails := converse(untouched.URL, script)
		Expect(converse(site.Puma.URL, script)).To(Equal(fromRails))
		Expect(converse(site.Relays[0].URL, script)).To(Equal(fromRails))
		fromLog := Must(site.Relays[0].Status()).Deliveries
		Expect(fromLog).To(BeNumerically(">=", 3))

		By("passing everything through when the app lacks it")
		site.ToApp.SetTargets(untouched.Addr)
		Expect(converse(site.Relays[0].URL, script)).To(Equal(fromRails))
		Expect(site.Relays[0].Status()).To(HaveField("Deliveries", fromLog))
	},
		Entry("for plain channels", basicScript()),
		Entry("for blocks, timers, guards, actions that stream, Turbo and a logout", channelScript()),
	)

	It("differs as the guide says on a ping, and on a request that is no upgrade", func() {
		r := StartRelay(NewDatabase(), relay.Options{})
		cable := SubscribeCable(r.URL, wire.Options{})
		Expect(cable.Send(wire.Command{Command: "ping"})).To(Succeed())
		Eventually(cable.Pongs).Should(Equal(1))
		Expect(http.Get(r.URL + "/cable")).To(HaveHTTPStatus(http.StatusBadRequest))
	})
})
