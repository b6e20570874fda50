package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/cli"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
)

func migrateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "migrate",
		Short: "Install or upgrade the schema",
		Args:  cobra.NoArgs,
		RunE: withDatabase(func(ctx context.Context, db store.Store, settings *config.Settings, _ []string) error {
			version, err := db.Migrate(ctx, settings.Config)
			if err == nil {
				fmt.Printf("schema %s is at version %d\n", settings.Database.Schema, version)
			}
			return err
		}),
	}
}

func publishCommand() *cobra.Command {
	var publication eventlog.Publication
	var excluded []string
	cmd := &cobra.Command{
		Use:     "publish CHANNEL [JSON]",
		Short:   "Publish a message, given as an argument or on standard input",
		Example: `  tidewire publish news/today '{"title":"Hello"}'`,
		Args:    cobra.RangeArgs(1, 2),
		RunE: withDatabase(func(ctx context.Context, db store.Store, settings *config.Settings, args []string) (err error) {
			if len(excluded) > 1 {
				return errors.New("--exclude takes one connection: tidewire.publish in SQL takes more")
			}
			publication.Exclude = cmp.Or(excluded...)
			limit, stdin := settings.Limits.PayloadBytes, transform.NewReader(os.Stdin, unicode.BOMOverride(transform.Nop))
			if publication.Channel = args[0]; len(args) == 2 && args[1] != "-" {
				publication.Payload = []byte(args[1])
			} else if publication.Payload, err = io.ReadAll(io.LimitReader(stdin, int64(limit)+1)); err != nil {
				return err
			}
			if err := publication.Validate(limit); err != nil {
				return err
			}
			published, err := db.Publish(ctx, []eventlog.Publication{publication})
			if err == nil && published == 0 {
				fmt.Fprintln(os.Stderr, "not published again: this key was already used on the channel")
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&publication.IdempotencyKey, "key", "", "publish nothing if this `key` was already used on the channel")
	cmd.Flags().StringArrayVar(&excluded, "exclude", nil, "Transmit `uid` or Action Cable sid that must not get the message")
	return cmd
}

func tailCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "tail [CHANNEL...]",
		Short: "Print messages as they commit, one JSON object a line",
		Long:  "Print messages as they commit, one JSON object a line: on the given channels, or on all. It needs a relay's grants, but no relay.",
		RunE: withDatabase(func(ctx context.Context, db store.Store, settings *config.Settings, channels []string) error {
			return cli.Tail(ctx, db, settings.Config, channels, os.Stdout, os.Stderr)
		}),
	}
}

func signCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sign STREAM",
		Short: "Print a stream's signed name, made with the first key in " + config.StreamKeyVar,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := config.Load(configPath(cmd))
			switch {
			case err != nil:
				return err
			case len(settings.StreamKeys) == 0:
				return status.Problemf(status.InvalidConfig, "%s is not set", config.StreamKeyVar)
			case auth.IsInternal(args[0]):
				return errors.New("no client may read an internal channel")
			}
			if err := eventlog.ValidateChannel(args[0]); err != nil {
				return err
			}
			_, err = fmt.Println(auth.Sign(settings.StreamKeys[0], args[0]))
			return err
		},
	}
}
