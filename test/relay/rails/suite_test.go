// These specs cover a relay beside a Rails app.
package rails_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestRails(t *testing.T) { RunRelaySpecs(t, "Rails") }
