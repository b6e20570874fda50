package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/relay"
)

func serveCommand() *cobra.Command {
	var options relay.Options
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a relay",
		Long:  "Run a relay. SIGTERM closes its connections over drain.window; SIGINT closes them at once.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// This does nothing if GOMEMLIMIT is set, and fails harmlessly where there is no cgroup.
			_, _ = memlimit.Set(memlimit.WithRatio(config.MemoryPercent/100.0), memlimit.WithLogger(slog.New(slog.DiscardHandler)))
			slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))

			stop, cancelStop := signal.NotifyContext(context.Background(), os.Interrupt)
			defer cancelStop()
			drain, cancelDrain := signal.NotifyContext(stop, syscall.SIGTERM)
			defer cancelDrain()
			options.ConfigPath = configPath(cmd)
			return relay.Serve(drain, stop, options)
		},
	}
	cmd.Flags().StringVar(&options.Listen, "listen", "127.0.0.1:8080", "`address` for clients and publishers")
	cmd.Flags().StringVar(&options.AdminListen, "admin-listen", "127.0.0.1:9090", "`address` for health, status, metrics and the console")
	cmd.Flags().BoolVar(&options.Profiling, "profiling", false, "serve /debug/pprof/ on the admin address")
	return cmd
}
