package cable

import (
	"testing"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
)

func FuzzResume(f *testing.F) {
	policy := auth.NewPolicy(&config.Settings{Config: config.Default()})
	wire := cursorForm{form{channelHash: 1, sealer: auth.NewSealer([16]byte{})}, "1"}
	for _, seed := range []string{
		`{"streams":{"1":{"cursor":"a.7~` + wire.seal(7) + `","reached":"b.9"}}}`, `{"streams":{"1":{"cursor":"a.7~` + wire.seal(7) + `","reached":"b.2"}}}`,
		`{"streams":{"1":{"cursor":"a.2~` + wire.seal(7) + `"}}}`, `{"streams":{"1":null,"<":{}}}`, `{"since":1e300,"waited":1e300}`,
		`{"since":-1e300,"waited":-1}`, `{"streams":[]}`, `null`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		received := time.Now()
		history := readResume(&command{Resume: raw, received: received}).claim(wire, policy)
		if history == nil {
			return
		}
		// The only seal that the input can know is for position 7.
		if history.Reach > policy.Auth.HistoryWindow.Duration && (history.Cursor.Position < 7 || !history.Since.IsZero()) {
			t.Fatalf("%s opens history from %v", raw, history.Start)
		}
		if history.Since.After(received) {
			t.Fatalf("%s starts in the future, and would skip messages", raw)
		}
	})
}
