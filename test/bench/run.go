package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
)

// trialTimeout leaves room to write ten million rows.
const trialTimeout = 10 * time.Minute

// scenario is one table: cases that take turns, and what their figures should reach.
type scenario struct {
	group, name, title string
	cases              []testCase
	targets            []report.Target
	charted            bool
}

type testCase struct {
	label  string
	system systems.System
	script script
}

// script is one run of a case, on a server that has just started.
type script func(context.Context, *trial) error

func (o options) run(ctx context.Context) (err error) {
	chosen, err := o.choose()
	if err != nil {
		return err
	}
	lab := &systems.Lab{Centrifugo: o.centrifugo, AnyCable: o.anyCable, Profiling: o.profiles != ""}
	fmt.Fprintln(os.Stderr, "Building the relay and starting PostgreSQL")
	if lab.Relay, err = relay.Build(ctx, relay.Optimized); err != nil {
		return err
	}
	// Room for twenty relays, and no checkpoint in the middle of a run.
	settings := map[string]string{"max_connections": "500", "max_wal_size": "4GB", "shared_preload_libraries": ""}
	if lab.Postgres, err = postgres.Start(ctx, postgres.Options{Durable: true, Settings: settings}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Postgres.Close(), lab.CloseStores()) }()
	setup, err := o.describe(ctx, lab)
	if err != nil {
		return err
	}
	fmt.Println(setup)

	var results, charted []*report.Result
	for _, s := range chosen {
		result, failure := o.repeat(ctx, lab, s)
		fmt.Print(result.Markdown())
		if results, err = append(results, result), errors.Join(err, failure); s.charted {
			charted = append(charted, result)
		}
		if ctx.Err() != nil {
			break
		}
	}
	if summary := report.Targets(results...); len(results) > 1 && summary != "" {
		fmt.Print("## Targets\n\n", summary)
	}
	if o.chart != "" {
		var svg bytes.Buffer
		err = errors.Join(err, report.WriteChart(&svg, charted...), os.WriteFile(o.chart, svg.Bytes(), 0o644))
	}
	return err
}

// choose returns the scenarios that -run names, with the cases that -systems names.
func (o options) choose() (chosen []scenario, err error) {
	var scenarioNames, systemNames []string
	for _, s := range o.catalogue() {
		scenarioNames = append(scenarioNames, s.group, s.name)
		s.cases = slices.DeleteFunc(s.cases, func(c testCase) bool {
			systemNames = append(systemNames, c.system.Name())
			return o.systems != nil && !slices.Contains(o.systems, c.system.Name())
		})
		if len(s.cases) > 0 && (slices.Contains(o.scenarios, s.name) || slices.Contains(o.scenarios, s.group)) {
			s.cases = append(s.cases, o.baselinesOf(s.cases)...)
			chosen = append(chosen, s)
		}
	}
	return chosen, errors.Join(known("scenario", o.scenarios, scenarioNames), known("system", o.systems, systemNames))
}

// baselinesOf repeats Tidewire's cases for each other build. A database filled by one build may not suit another.
func (o options) baselinesOf(cases []testCase) (repeated []testCase) {
	for _, path := range o.baselines {
		for _, c := range cases {
			if system, ours := c.system.(systems.Tidewire); ours && system.Rows == 0 {
				system.Binary = relay.Binary(path)
				repeated = append(repeated, testCase{c.label + ", " + filepath.Base(path), system, c.script})
			}
		}
	}
	return repeated
}

func known(kind string, wanted, names []string) error {
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("no %s is called %q: use one of %v", kind, name, slices.Compact(slices.Sorted(slices.Values(names))))
		}
	}
	return nil
}

// repeat alternates the cases, so that a slow spell of the machine falls on all of them. One that fails is not run again.
func (o options) repeat(ctx context.Context, lab *systems.Lab, s scenario) (result *report.Result, err error) {
	result = &report.Result{Title: s.title, Targets: s.targets}
	failed := map[string]bool{}
	for repetition := range o.repetitions {
		for _, c := range s.cases {
			if failed[c.label] || !c.system.Available(lab) || ctx.Err() != nil {
				continue
			}
			fmt.Fprintf(os.Stderr, "%s %d/%d, %s: ", s.name, repetition+1, o.repetitions, c.label)
			began, t := time.Now(), &trial{options: o, name: s.name + "-" + c.label, lab: lab}
			if failure := t.perform(ctx, c); failure != nil {
				fmt.Fprintln(os.Stderr, failure)
				failed[c.label], err = true, errors.Join(err, fmt.Errorf("%s, %s: %w", s.name, c.label, failure))
				continue
			}
			fmt.Fprintf(os.Stderr, "%v [%.1f s]\n", t.Run, time.Since(began).Seconds())
			result.Add(c.label, t.Run)
		}
	}
	return result, err
}
