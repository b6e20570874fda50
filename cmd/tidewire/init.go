package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/tidewire/tidewire/internal/cli"
)

func initCommand() *cobra.Command {
	var force bool
	rails := &cobra.Command{
		Use:   "rails [FOLDER]",
		Short: "Write the initializer into a Rails app, and print the tag and the settings",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			return cli.InitRails(cmp.Or(cmp.Or(args...), "."), force, os.Stdout)
		},
	}
	rails.Flags().BoolVar(&force, "force", false, "replace an initializer that differs from this version's")
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Prepare an app for Tidewire",
		// Without these two, a framework that is not known would print the help and succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(rails)
	return cmd
}
