// Package release takes the last release from the checkout's own history, for specs that upgrade from it.
//
//	old, err := release.Build(ctx)
//	err = old.Migrate(ctx, options)
//	r, err := old.Serve(ctx, options)
package release

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
)

// The last release, and the commit that it was made from.
const (
	Version = "0.1.0"
	Commit  = "0348f0faf4ae1b98ab8605d12d862f32e221f645"
)

// Image is the name under which LoadImage loads it.
const (
	Image      = repository + ":" + Version
	repository = "localhost/tidewire-release"
)

// Export writes the release's files into .run, once, and returns their folder. Several processes may call it at once.
func Export(ctx context.Context) (string, error) {
	tree := process.InCheckout(".run", "release", Commit)
	if _, err := os.Stat(tree); err == nil {
		return tree, nil
	}
	if err := os.MkdirAll(filepath.Dir(tree), 0o750); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(tree), "export-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	archive, unpacked := filepath.Join(scratch, "tree.tar"), filepath.Join(scratch, "tree")
	if _, err := process.Run(ctx, exec.Command("git", "-C", process.InCheckout(), "archive", "--prefix", "tree/", "--output", archive, Commit)); err != nil {
		return "", fmt.Errorf("release %s must be in the history, so a shallow clone needs git fetch --unshallow: %w", Version, err)
	}
	if _, err := process.Run(ctx, exec.Command("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", scratch)); err != nil {
		return "", err
	}
	// If another process was quicker, its copy is as good.
	if err := os.Rename(unpacked, tree); err != nil && !os.IsExist(err) {
		return "", err
	}
	return tree, nil
}

// Command runs a build in the release's tree, with the checkout's versions of the libraries. Those are downloaded and
// compiled already, while one older library can make all of Kubernetes' compile again.
func Command(tree, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = tree
	cmd.Env = append(cmd.Environ(), "GOFLAGS=-buildvcs=false -modfile="+process.InCheckout("go.mod"))
	return cmd
}

// Build compiles the release's cmd/tidewire. It has the race detector, so that it shares the specs' compiled dependencies.
func Build(ctx context.Context) (relay.Binary, error) {
	tree, err := Export(ctx)
	if err != nil {
		return "", err
	}
	path := tree + "-tidewire"
	_, err = process.Run(ctx, Command(tree, "go", "build", "-race", "-o", path, "./cmd/tidewire"))
	return relay.Binary(path), err
}

// LoadImage builds the release's image as Image, and loads it into the local cluster. It returns the release's chart.
func LoadImage(ctx context.Context) (chart string, _ error) {
	tree, err := Export(ctx)
	if err != nil {
		return "", err
	}
	archive := tree + "-image.tar"
	defer func() { _ = os.Remove(archive) }()
	build := Command(tree, filepath.Join(tree, "hack", "image.sh"), archive)
	build.Env = append(build.Env, "IMAGE="+repository, "VERSION="+Version)
	if _, err := process.Run(ctx, build); err != nil {
		return "", err
	}
	_, err = process.Run(ctx, exec.Command(process.InCheckout("hack", "cluster.sh"), "load", archive))
	return filepath.Join(tree, "charts", "tidewire"), err
}
