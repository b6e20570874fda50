package access_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// tableRows reads the table of access from docs/security.md. Each row maps a column's heading to its cell.
func tableRows() (rows []map[string]string) {
	var headings []string
	for line := range strings.Lines(string(Must(os.ReadFile(process.InCheckout("docs", "security.md"))))) {
		cells := strings.Split(strings.Trim(strings.ReplaceAll(line, "`", ""), "| \r\n"), " | ")
		switch {
		case cells[0] == "Settings":
			headings = cells
		case headings == nil || strings.HasPrefix(line, "|-"):
		case !strings.HasPrefix(line, "|"):
			return rows
		default:
			row := map[string]string{}
			for i, cell := range cells {
				row[headings[i]] = cell
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// scene is what the words in a row's first two cells stand for.
type scene struct {
	auth, rails map[string]any
	env         map[string]string

	client wire.Options
	// room is what the client is after, and signedWith the key of its signed name, if it has one.
	room, signedWith string
}

var settings = map[string]func(*scene){
	"None":            func(*scene) {},
	"Stream key":      func(s *scene) { s.env[config.StreamKeyVar] = StreamKey },
	"publicChannels":  func(s *scene) { s.auth["publicChannels"] = []string{"room:*"} },
	"trustSignatures": func(s *scene) { s.rails["trustSignatures"] = true },
	"rpcChannels":     func(s *scene) { s.rails["rpcChannels"] = []string{"RoomChannel"} },
	"requireJWT":      func(s *scene) { s.auth["requireJWT"], s.env[config.JWTKeyVar] = true, JWTKey },
	"cableURL":        func(s *scene) { s.rails["cableURL"] = "ws://" + StartPuma(nil, railsapp.PumaOptions{}).Addr + "/cable" },
	"jwks":            func(s *scene) { s.auth["jwks"] = startProvider(rsaKey(), ecKey, edKey, encryptionKey).settings() },
	"rpcURL": func(s *scene) {
		app := railsapp.Start(func(string, string) {})
		DeferCleanup(app.Close)
		s.rails["rpcURL"], s.env[config.RPCKeyVar] = app.URL, railsapp.Key
	},
	"webhook": func(s *scene) {
		s.auth["webhook"] = map[string]string{"url": StartTransmitApp(func(call TransmitCall) int {
			if call.Header.Get("Cookie") == "user=1" && call.Channel == "room:hall" {
				return http.StatusNoContent
			}
			return http.StatusForbidden
		}).URL}
	},
}

var clients = map[string]func(*scene){
	"Anonymous": func(*scene) {},
	"Member":    func(s *scene) { s.client = AsUser("1") },
	// The app's Turbo channel refuses this user, and its RoomChannel this room.
	"Non-member":  func(s *scene) { s.client, s.room = AsUser(railsapp.Stranger), "secret" },
	"Token":       func(s *scene) { s.client = withToken(Token(JWTKey, "1", time.Hour)) },
	"signed name": func(s *scene) { s.signedWith = StreamKey },
	"forged name": func(s *scene) { s.signedWith = "the-key-of-another-app" },

	"RS256 token": func(s *scene) { s.client = withToken(rsaKey().token(nil)) },
	"ES256 token": func(s *scene) { s.client = withToken(ecKey.token(nil)) },
	"EdDSA token": func(s *scene) { s.client = withToken(edKey.token(nil)) },
	"Unsigned token": func(s *scene) {
		s.client = withToken(signToken(jwt.SigningMethodNone, rsaKey().id, jwt.UnsafeAllowNoneSignatureType, nil))
	},
	"HS256 token made with a public key": func(s *scene) {
		s.client = withToken(signToken(jwt.SigningMethodHS256, rsaKey().id, rsaKey().publicPEM(), nil))
	},
	"Token that names a key of another type": func(s *scene) { s.client = withToken(signToken(ecKey.method, rsaKey().id, ecKey.private, nil)) },
	"Token made with an encryption key":      func(s *scene) { s.client = withToken(encryptionKey.token(nil)) },
	"Token of another issuer":                func(s *scene) { s.client = withToken(ecKey.token(jwt.MapClaims{"iss": "https://id.example.org/"})) },
	"Token for another audience":             func(s *scene) { s.client = withToken(ecKey.token(jwt.MapClaims{"aud": "billing"})) },
}

func newAccessScene(row map[string]string) *scene {
	s := &scene{auth: map[string]any{}, rails: map[string]any{}, env: map[string]string{}, room: "hall"}
	for column, words := range map[string]map[string]func(*scene){"Settings": settings, "Client": clients} {
		for word := range strings.SplitSeq(row[column], ", ") {
			Expect(words).To(HaveKey(word))
			words[word](s)
		}
	}
	s.client.Extended = true
	return s
}

func (s *scene) stream() string { return "room:" + s.room }

func (s *scene) options() relay.Options {
	settings := map[string]any{"auth": s.auth}
	if len(s.rails) > 0 {
		settings["rails"] = s.rails
	}
	return relay.Options{Config: string(Must(json.Marshal(settings))), Env: s.env}
}

// attempts returns every way in which the client can name the stream: identifiers with their routes, and the names for event streams.
func (s *scene) attempts() (routes map[string]string, names []string) {
	names = []string{s.stream()}
	if s.signedWith != "" {
		names = append(names, wire.Sign(s.signedWith, s.stream()))
	}
	routes = map[string]string{}
	for _, name := range names {
		for _, param := range []string{"stream_name", "signed_stream_name"} {
			routes[wire.Identifier("Turbo::StreamsChannel", param, name)] = "Turbo"
			routes[wire.Identifier("$pubsub", param, name)] = "$pubsub"
			routes[wire.Identifier("RoomChannel", "room", s.room, "presence", true, param, name)] = "Custom channel"
		}
	}
	return routes, names
}

// try has the client take every route on relay r, and returns those that carried something.
// The other side of presence and whispers is a witness, on a relay that allows everything.
func (s *scene) try(db *Database, r, open *relay.Relay) map[string]bool {
	routes, names := s.attempts()
	// Each try has words of its own, since an earlier one's messages and members are still there.
	word := func(what string) string { return what + " at " + r.Addr }
	has := func(frames []wire.Frame, what string) bool {
		return slices.ContainsFunc(frames, func(frame wire.Frame) bool { return strings.Contains(frame.Raw, word(what)) })
	}
	greet := func(cable *wire.Cable, identifier, who string) {
		// A client that was refused at login may have lost its socket by now.
		_ = cable.Send(wire.Command{Command: "join", Identifier: identifier, Presence: map[string]string{"id": word(who + " joins")}})
		_ = cable.Send(wire.Command{Command: "whisper", Identifier: identifier, Data: word(who + " whispers")})
		_ = cable.Send(wire.Command{Command: "presence", Identifier: identifier})
	}

	Insert(db.Pool, s.stream(), fmt.Sprintf("%q", word("past")))
	witness := SubscribeCable(open.URL, wire.Options{Extended: true}, wire.Public(s.stream()))
	catchUp(db, r)

	page := s.client
	page.Header = http.Header{"Origin": {r.URL}, "Cookie": s.client.Header.Values("Cookie")}
	cable := DialCable(r.URL, page)
	for identifier := range routes {
		_ = cable.Send(wire.Command{Command: "subscribe", Identifier: identifier, History: &wire.History{Since: time.Now().Unix() - 60}})
	}
	var heard []wire.Frame
	Eventually(func() int {
		heard = append(heard, heardSoFar(cable)...)
		return countFrames(heard, "confirm_subscription") - countFrames(heard, "confirm_history") - countFrames(heard, "reject_history")
	}).Should(BeZero(), "each subscription's history ends")

	stream, admitted := OpenStream(r.URL, s.client), false
	for _, name := range names {
		status := Must(stream.Subscribe(Soon(), r.URL, name))
		Expect(status).To(BeElementOf(http.StatusNoContent, http.StatusBadRequest))
		admitted = admitted || status == http.StatusNoContent
	}

	var plain []*wire.PlainStream
	for _, name := range names {
		if opened, err := wire.OpenEvents(Soon(), r.URL, page, name); err == nil {
			defer opened.Close()
			plain = append(plain, opened)
		} else {
			Expect(err).To(BeElementOf(wire.StatusError(http.StatusUnauthorized), wire.StatusError(http.StatusForbidden)))
		}
	}

	greet(witness, wire.Public(s.stream()), "witness")
	witnessed := heardSoFar(witness)
	for identifier := range routes {
		greet(cable, identifier, "client")
	}
	heard = append(heard, heardSoFar(cable)...)
	Insert(db.Pool, s.stream(), fmt.Sprintf("%q", word("live")))
	catchUp(db, r, open)
	heard, witnessed = append(heard, heardSoFar(cable)...), append(witnessed, heardSoFar(witness)...)
	Expect(has(witnessed, "live")).To(BeTrue())

	carried := map[string]bool{"History": has(heard, "past"), "Presence": has(heard, "witness joins"), "Whisper": has(heard, "witness whispers")}
	for _, frame := range heard {
		if has([]wire.Frame{frame}, "live") {
			carried[routes[frame.Identifier]] = true
		}
	}
	// A custom channel seats the member under the app's own id.
	seated := has(witnessed, "client joins") || slices.ContainsFunc(witnessed, func(frame wire.Frame) bool { return strings.Contains(frame.Raw, "Ann") })
	Expect(seated).To(Equal(carried["Presence"]), "presence goes both ways, or neither")
	Expect(has(witnessed, "client whispers")).To(Equal(carried["Whisper"]), "whispers go both ways, or neither")

	for _, opened := range plain {
		carried["/events"] = true
		Expect(Next(opened.Events).Data).To(ContainSubstring(word("live")))
	}
	if carried["Transmit"] = admitted; admitted {
		Expect(string(Next(stream.Events).Payload)).To(ContainSubstring(word("live")))
	} else {
		Consistently(stream.Events, 100*time.Millisecond).ShouldNot(Receive())
	}
	return carried
}

var _ = Describe("The table of access in docs/security.md", func() {
	rows := tableRows()

	It("has a row for each setting and each kind of client", func() {
		var words []string
		for _, row := range rows {
			words = append(words, strings.Split(row["Settings"]+", "+row["Client"], ", ")...)
		}
		for _, known := range []map[string]func(*scene){settings, clients} {
			for word := range known {
				Expect(words).To(ContainElement(word))
			}
		}
	})

	for _, row := range rows {
		It("holds for "+row["Settings"]+": "+row["Client"], func() {
			db, scene := NewDatabase(), newAccessScene(row)
			open := LaunchRelay(Against(db, relay.Options{Config: allOpen}))
			asWritten := LaunchRelay(Against(db, scene.options()))
			scene.auth["presenceChannels"], scene.auth["whisperChannels"] = []string{"room:*"}, []string{"room:*"}
			optedIn := StartRelay(db, scene.options())
			Expect(open.WaitReady(Soon())).To(Succeed())
			Expect(asWritten.WaitReady(Soon())).To(Succeed())

			without, with := scene.try(db, asWritten, open), scene.try(db, optedIn, open)
			cells := map[[2]bool]string{{false, false}: "no", {false, true}: "opt-in", {true, true}: "yes"}
			found := map[string]string{"Settings": row["Settings"], "Client": row["Client"]}
			for _, route := range []string{"Turbo", "$pubsub", "Custom channel", "Transmit", "/events", "History", "Presence", "Whisper"} {
				found[route] = cells[[2]bool{without[route], with[route]}]
			}
			Expect(found).To(Equal(row))
		})
	}
})
