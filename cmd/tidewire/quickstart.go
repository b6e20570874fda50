package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tidewire/tidewire/internal/quickstart"
)

func quickstartCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "quickstart",
		Short: "Try a relay on a temporary SQLite file, with a page that shows its messages",
		Long:  "Try a relay on a temporary SQLite file, with a page that shows its messages. It listens only on loopback, and reads no settings.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			slog.SetLogLoggerLevel(slog.LevelWarn)
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			err := quickstart.Run(ctx, port, os.Stdout)
			if errors.Is(err, syscall.EADDRINUSE) {
				return fmt.Errorf("port %d is in use: choose another with --port", port)
			}
			return err
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 8080, "`port` to listen on, or 0 for any that is free")
	return cmd
}
