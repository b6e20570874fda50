// These specs cover the handshake and the limits on clients and memory.
package limits_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestLimits(t *testing.T) { RunRelaySpecs(t, "Limits") }
