// Command bench measures Tidewire beside a bare write loop and, given their programs, beside its peers.
// Tables go to standard output as each scenario ends, and progress to standard error.
//
//	go run ./test/bench -centrifugo PATH -anycable PATH -chart chart.svg
//	go run ./test/bench -run rest
//	go run ./test/bench -run burst -systems tidewire -repetitions 1 -profiles .run/profiles
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/test/bench/systems"
)

type options struct {
	scenarios, systems   []string
	centrifugo, anyCable string
	// baselines are other builds of the relay.
	baselines       []string
	repetitions     int
	duration        time.Duration
	scale           float64
	chart, profiles string
}

func main() {
	if err := start(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func start() error {
	if addr := os.Getenv(systems.BareLoopVar); addr != "" {
		return systems.ServeBareLoop(addr)
	}
	o := options{scenarios: []string{"targets"}}
	flag.Func("run", "scenario `names` with commas between, or the groups targets (the default), rest, stores and rails", list(&o.scenarios))
	flag.Func("systems", "system `names` with commas between (default all that are at hand)", list(&o.systems))
	flag.Func("centrifugo", "`path` of Centrifugo 6.9", program(&o.centrifugo))
	flag.Func("anycable", "`path` of anycable-go 1.6", program(&o.anyCable))
	flag.Func("baseline", "`path` of another build of tidewire, which takes turns with this checkout's; may be repeated", func(path string) error {
		o.baselines = append(o.baselines, "")
		return program(&o.baselines[len(o.baselines)-1])(path)
	})
	flag.IntVar(&o.repetitions, "repetitions", 3, "runs of each case")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "how long a run measures")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies subscribers, channels and rows; 0.01 tries the benchmark itself")
	flag.StringVar(&o.chart, "chart", "", "write an SVG of the headline figures to this `file`")
	flag.StringVar(&o.profiles, "profiles", "", "write the relay's CPU and heap profiles to this `folder`")
	listOnly := flag.Bool("list", false, "list the scenarios")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected %q: name scenarios with -run", flag.Arg(0))
	case o.repetitions < 1 || o.duration <= 0 || o.scale <= 0:
		return errors.New("-repetitions, -duration and -scale must be above 0")
	case *listOnly:
		for _, s := range o.catalogue() {
			fmt.Printf("%-8s %-14s %s\n", s.group, s.name, s.title)
		}
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return o.run(ctx)
}

func list(into *[]string) func(string) error {
	return func(value string) error {
		*into = strings.Split(value, ",")
		return nil
	}
}

func program(into *string) func(string) error {
	return func(value string) error {
		path, err := exec.LookPath(value)
		if err == nil {
			*into, err = filepath.Abs(path)
		}
		return err
	}
}

// scaled applies -scale to a size.
func (o options) scaled(size int) int { return max(1, int(float64(size)*o.scale)) }
