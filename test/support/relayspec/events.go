package relayspec

import (
	. "github.com/onsi/ginkgo/v2"

	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// OpenEvents returns a stream from /events that has had its first event.
func OpenEvents(url string, options wire.Options, names ...string) *wire.PlainStream {
	GinkgoHelper()
	stream := Must(wire.OpenEvents(Soon(), url, options, names...))
	DeferCleanup(stream.Close)
	return stream
}
