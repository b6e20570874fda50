// These specs cover a relay beside an AdonisJS app.
package transmit_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestTransmit(t *testing.T) { RunRelaySpecs(t, "Transmit") }
