// These specs cover the log in PostgreSQL: migrations, publishing, retention and outages.
package store_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestStore(t *testing.T) { RunRelaySpecs(t, "Store") }
