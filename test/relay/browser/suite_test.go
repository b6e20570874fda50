// These specs cover the scripts that relays serve to browsers, in Chromium and with the stock clients.
package browser_test

import (
	"testing"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

func TestBrowser(t *testing.T) { RunRelaySpecs(t, "Browser") }
