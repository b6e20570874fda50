// Package relay builds the tidewire binary and runs it as real processes.
//
//	binary, err := relay.Build(ctx, relay.WithRaceDetector)
//	options := relay.Options{DatabaseURL: url, Config: `auth: {publicChannels: ["*"]}`}
//	err = binary.Migrate(ctx, options)
//	r, err := binary.Serve(ctx, options)
//	defer r.Close()
//	err = r.WaitReady(ctx)
//	report, err := r.Status()
package relay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/process"
)

// Binary is the path of a tidewire program.
type Binary string

// Flavor is a way to build the binary.
type Flavor string

// Tests want the race detector; benchmarks do not.
const (
	WithRaceDetector Flavor = "race"
	Optimized        Flavor = "optimized"
)

// Build compiles cmd/tidewire into .run. That is quick when nothing has changed.
func Build(ctx context.Context, flavor Flavor) (Binary, error) {
	path := process.InCheckout(".run", string(flavor), "tidewire")
	// Suites run side by side, and the lock lets one of them link it for all.
	cmd := exec.Command("flock", "cmd/tidewire", "go", "build", "-buildvcs=false", fmt.Sprint("-race=", flavor == WithRaceDetector),
		"-o", path, "./cmd/tidewire")
	cmd.Dir = process.InCheckout()
	_, err := process.Run(ctx, cmd)
	return Binary(path), err
}

// Options are all that a command is given: it inherits no variable.
type Options struct {
	// DatabaseURL becomes DATABASE_URL, unless Files has that.
	DatabaseURL string
	// Config is the YAML passed with --config. Serve always has the file, so that it can be rewritten.
	Config string
	// Env holds variables, such as config.StreamKeyVar.
	Env map[string]string
	// Files holds secrets by variable name. Each goes into a file that <NAME>_FILE names.
	Files map[string]string
	// Stdin is the command's standard input.
	Stdin string
	// Listen is Serve's public address. The default is any free loopback port.
	Listen string
	// Profiling has Serve offer /debug/pprof on the admin port.
	Profiling bool
}

// Command is a tidewire process.
type Command struct {
	*process.Process
	dir string
}

const configFile = "config.yaml"

// Start runs a command in the background.
func (b Binary) Start(options Options, args ...string) (*Command, error) {
	dir, err := os.MkdirTemp("", "tidewire-relay-")
	if err != nil {
		return nil, err
	}
	c := &Command{dir: dir}
	cmd := exec.Command(string(b), args...)
	cmd.Stdin = strings.NewReader(options.Stdin)
	// By default the race detector sleeps for a second at every exit.
	cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	if _, inFile := options.Files[config.DatabaseURLVar]; !inFile && options.DatabaseURL != "" {
		cmd.Env = append(cmd.Env, config.DatabaseURLVar+"="+options.DatabaseURL)
	}
	for name, value := range options.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	for name, value := range options.Files {
		cmd.Env = append(cmd.Env, name+config.FileSuffix+"="+filepath.Join(dir, name))
		err = errors.Join(err, c.WriteSecret(name, value))
	}
	if options.Config != "" {
		cmd.Args = append(cmd.Args, "--config", filepath.Join(dir, configFile))
		err = errors.Join(err, c.WriteConfig(options.Config))
	}
	if err == nil {
		c.Process, err = process.Start(cmd)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return c, nil
}

// WriteConfig replaces the config file.
func (c *Command) WriteConfig(yaml string) error { return c.replace(configFile, yaml) }

// WriteSecret replaces one of Options.Files.
func (c *Command) WriteSecret(variable, value string) error { return c.replace(variable, value) }

// replace is atomic, as the kubelet's updates are.
func (c *Command) replace(name, contents string) error {
	path := filepath.Join(c.dir, name)
	if err := os.WriteFile(path+".next", []byte(contents), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".next", path)
}

var crash = regexp.MustCompile(`(?m)WARNING: DATA RACE|^panic: |^fatal error: |panic serving`)

// Close interrupts the command if it still runs. It fails if the command ever raced or panicked.
func (c *Command) Close() error {
	c.Stop(syscall.SIGINT)
	err := os.RemoveAll(c.dir)
	if logs := c.Stderr(); crash.MatchString(logs) {
		return fmt.Errorf("tidewire raced or panicked:\n%s", logs[crash.FindStringIndex(logs)[0]:])
	}
	return err
}

// Result is what a finished command left.
type Result struct {
	ExitCode       int
	Stdout, Stderr string
}

// Run runs a command to its end. An exit code other than 0 is not an error.
func (b Binary) Run(ctx context.Context, options Options, args ...string) (Result, error) {
	c, err := b.Start(options, args...)
	if err != nil {
		return Result{}, err
	}
	code, err := c.Wait(ctx)
	err = errors.Join(err, c.Close())
	return Result{ExitCode: code, Stdout: c.Stdout(), Stderr: c.Stderr()}, err
}

// Migrate runs `tidewire migrate`, which must succeed.
func (b Binary) Migrate(ctx context.Context, options Options) error {
	result, err := b.Run(ctx, options, "migrate")
	if err == nil && result.ExitCode != 0 {
		return fmt.Errorf("tidewire migrate: exit code %d\n%s", result.ExitCode, result.Stderr)
	}
	return err
}
