// These specs cover the console, doctor, metrics and reloading settings.
package admin_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestAdmin(t *testing.T) { RunRelaySpecs(t, "Admin") }
