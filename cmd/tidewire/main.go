// Command tidewire is the relay and its tools.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
)

func main() {
	root := &cobra.Command{
		Use:   "tidewire",
		Short: "Realtime for Rails and AdonisJS apps, on the database they already have",
		Long: `Realtime for Rails and AdonisJS apps, on the database they already have.

Secrets come from the environment, or from the file that NAME_FILE names:
  DATABASE_URL  TIDEWIRE_STREAM_KEY  TIDEWIRE_PUBLISH_KEY  TIDEWIRE_RPC_KEY  TIDEWIRE_JWT_KEY  TIDEWIRE_APP_CA

Each setting of the config file also has a variable, such as TIDEWIRE_RAILS_RPC_URL for rails.rpcURL.`,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readFlagVariables(cmd.Root().PersistentFlags()) },
		Version:           status.Version,
		SilenceUsage:      true,
		SilenceErrors:     true,
	}
	root.CompletionOptions.HiddenDefaultCmd = true
	root.PersistentFlags().String("config", "", "YAML `file` with a RealtimeCluster's spec, less its Kubernetes-only fields")
	root.AddCommand(quickstartCommand(), serveCommand(), migrateCommand(), doctorCommand(), publishCommand(), tailCommand(), signCommand(), initCommand())

	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "tidewire:", err)
		os.Exit(status.ExitCode(err))
	}
}

// readFlagVariables gives each flag that is not on the command line the value of its variable.
func readFlagVariables(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := config.Variable(flag.Name)
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !flag.Changed && flags.Set(flag.Name, value) != nil {
			err = status.Problemf(status.InvalidConfig, "%s must be true or false, not %q", name, value) // Other flags take any text.
		}
	})
	return err
}

func configPath(cmd *cobra.Command) string { return cmd.Flag("config").Value.String() }

// withDatabase runs a command that needs the settings and one connection.
func withDatabase(run func(ctx context.Context, db store.Store, settings *config.Settings, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		settings, err := config.Load(configPath(cmd))
		if err != nil {
			return err
		}
		db, err := store.Open(settings.DatabaseURL, settings.Database)
		if err != nil {
			return err
		}
		defer db.Close()
		return run(cmd.Context(), db, settings, args)
	}
}
