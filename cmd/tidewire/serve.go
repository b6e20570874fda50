package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/relay"
	"github.com/tidewire/tidewire/internal/status"
)

func serveCommand() *cobra.Command {
	var options relay.Options
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a relay",
		Long: `Run a relay. SIGTERM closes its connections over drain.window; SIGINT closes them at once.
Each flag also has a variable, such as TIDEWIRE_ADMIN_LISTEN for --admin-listen.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return readFlagVariables(cmd.LocalNonPersistentFlags()) },
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if port := strings.TrimSpace(os.Getenv("PORT")); port != "" && !cmd.Flag("listen").Changed {
				if _, err := strconv.ParseUint(port, 10, 16); err != nil {
					return status.Problemf(status.InvalidConfig, "PORT must be a port number such as 8080, not %q", port)
				}
				options.Listen = ":" + port
			}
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
	cmd.Flags().StringVar(&options.Listen, "listen", "127.0.0.1:8080", "`address` for clients and publishers; without it, PORT names a port on every interface")
	cmd.Flags().BoolVar(&options.Migrate, "migrate", false, "install or upgrade the schema at the start, and again if it is lost")
	cmd.Flags().StringVar(&options.AdminListen, "admin-listen", "127.0.0.1:9090", "`address` for health, status, metrics and the console")
	cmd.Flags().BoolVar(&options.Profiling, "profiling", false, "serve /debug/pprof/ on the admin address")
	return cmd
}
