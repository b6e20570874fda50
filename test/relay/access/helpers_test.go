package access_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const allOpen = "auth: {publicChannels: ['*'], presenceChannels: ['*'], whisperChannels: ['*']}"

// catchUp returns once each relay has sent its live subscribers all that was committed before the call.
func catchUp(db *Database, relays ...*relay.Relay) {
	GinkgoHelper()
	last := Insert(db.Pool, "unheard", "0")
	var position int64
	Eventually(func() error {
		return db.Pool.QueryRow(Soon(), "select position from tidewire.log where message_id = $1", last).Scan(&position)
	}).Should(Succeed())
	for _, r := range relays {
		Eventually(r.Status).Should(HaveField("Position", BeNumerically(">=", position)))
	}
}

// heardSoFar returns what a connection has been sent by the time that its commands have run, or it has been closed.
func heardSoFar(cable *wire.Cable) (frames []wire.Frame) {
	GinkgoHelper()
	last := wire.Identifier("$pubsub", "last", true)
	// If this cannot be sent, the connection has ended, and so will its frames.
	_ = cable.Subscribe(last)
	for deadline := time.After(Patience); ; {
		select {
		case frame, open := <-cable.Frames:
			if !open || frame.Identifier == last {
				return frames
			}
			frames = append(frames, frame)
		case <-deadline:
			Fail("the connection's commands did not end")
		}
	}
}

func countFrames(frames []wire.Frame, kind string) int {
	return len(slices.DeleteFunc(slices.Clone(frames), func(frame wire.Frame) bool { return frame.Type != kind }))
}
