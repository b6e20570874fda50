// These specs cover who may read, write and replay what.
package access_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestAccess(t *testing.T) { RunRelaySpecs(t, "Access") }
