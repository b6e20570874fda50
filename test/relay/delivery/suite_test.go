// These specs cover delivery, resuming and draining.
package delivery_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestDelivery(t *testing.T) { RunRelaySpecs(t, "Delivery") }
