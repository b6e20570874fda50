// Command tidewire is the relay and its tools.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/postgres"
)

func main() {
	root := &cobra.Command{
		Use:   "tidewire",
		Short: "Realtime for Rails and AdonisJS apps, on the PostgreSQL they already have",
		Long: `Realtime for Rails and AdonisJS apps, on the PostgreSQL they already have.

Secrets come from the environment, or from the file that NAME_FILE names:
  DATABASE_URL  TIDEWIRE_STREAM_KEY  TIDEWIRE_PUBLISH_KEY  TIDEWIRE_RPC_KEY  TIDEWIRE_JWT_KEY`,
		Version:       status.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.CompletionOptions.HiddenDefaultCmd = true
	root.PersistentFlags().String("config", "", "YAML `file` with a RealtimeCluster's spec, less its Kubernetes-only fields")
	root.AddCommand(serveCommand(), migrateCommand(), doctorCommand(), publishCommand(), tailCommand(), signCommand())

	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "tidewire:", err)
		os.Exit(status.ExitCode(err))
	}
}

func configPath(cmd *cobra.Command) string { return cmd.Flag("config").Value.String() }

// withDatabase runs a command that needs the settings and one connection.
func withDatabase(run func(ctx context.Context, store *postgres.Store, settings *config.Settings, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		settings, err := config.Load(configPath(cmd))
		if err != nil {
			return err
		}
		store, err := postgres.Open(settings.DatabaseURL, settings.Database, 1)
		if err != nil {
			return err
		}
		defer store.Close()
		return run(cmd.Context(), store, settings, args)
	}
}
