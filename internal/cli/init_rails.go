package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tidewire/tidewire/examples/rails"
)

const railsSteps = `%s is in place. Deploy it, and then:

1. Put this tag in the head of your layout, above your own JavaScript:

     <script src="/cable/resume.js"></script>

2. Give relays the database that holds solid_cable_messages, as DATABASE_URL, and the app's own address.
   This goes in a relay's config file, or in a RealtimeCluster's spec:

     rails:
       cableURL: ws://web/cable

3. Run tidewire migrate and tidewire doctor, and route the path /cable to the relays.
`

// InitRails writes the initializer into the app at root, and says what is left to do.
func InitRails(root string, force bool, out io.Writer) error {
	if _, err := os.Stat(filepath.Join(root, "config", "application.rb")); err != nil {
		return fmt.Errorf("%s is not the root of a Rails app: %w", root, err)
	}
	path := filepath.Join(root, rails.InitializerPath)
	existing, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && !force && !bytes.Equal(bytes.ReplaceAll(existing, []byte("\r\n"), []byte("\n")), rails.Initializer) {
		return fmt.Errorf("%s differs from this version's: pass --force to replace it", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path, rails.Initializer, 0o644); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, railsSteps, path)
	return err
}
