package relay

import (
	"golang.org/x/sys/unix"

	"github.com/tidewire/tidewire/internal/outbox"
)

// tuneSocket does without an option that a sandboxed kernel lacks.
func tuneSocket(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	// A connection is accepted once its request has come, so that the express lane finds it.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	// Without this, pings to a peer that has vanished are sent again for a quarter of an hour.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(outbox.StallTimeout.Milliseconds()))
}
