package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/tidewire/tidewire/internal/cli"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the config, the app and the database, and say what to fix",
		Long:  "Check the config, the app and the database, and say what to fix. It changes nothing, and fails if a line starts with FIX.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A failed call to the app gets its own line, so its log line would only repeat it.
			slog.SetDefault(slog.New(slog.DiscardHandler))
			return cli.Doctor(cmd.Context(), configPath(cmd), os.Stdout)
		},
	}
}
