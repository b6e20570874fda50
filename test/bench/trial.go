package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/meter"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
)

const (
	smallPayload = 200
	// joinAtOnce is for audiences whose arrival is not what is measured.
	joinAtOnce = 250
	// patience is how long a silence must last before what is missing counts as lost.
	patience = 5 * time.Second
)

const (
	cpuPerDelivery   report.Metric = "CPU µs per delivery"
	cpuPerClient     report.Metric = "CPU µs per client"
	cpuPerPoll       report.Metric = "CPU µs per poll, relay and database"
	bytesPerDelivery report.Metric = "Bytes per delivery"
	deliveryRate     report.Metric = "Deliveries/s"
	messageRate      report.Metric = "Messages/s"
	trimRate         report.Metric = "Rows trimmed/s"
	p50              report.Metric = "p50 ms"
	p99              report.Metric = "p99 ms"
	elapsed          report.Metric = "Elapsed ms"
	medianPause      report.Metric = "Median client's longest pause ms"
	longestPause     report.Metric = "Longest pause ms"
	rssPerClient     report.Metric = "RSS KiB per connection"
	serverCPU        report.Metric = "Server CPU %"
	databaseCPU      report.Metric = "Database CPU %"
	generatorCPU     report.Metric = "Generator CPU %"
)

// trial is one run of one case.
type trial struct {
	options
	report.Run
	name      string
	lab       *systems.Lab
	server    *systems.Server
	audiences []*load.Audience
	profiling errgroup.Group
}

func (t *trial) perform(ctx context.Context, c testCase) (err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	if t.server, err = t.lab.Start(ctx, c.system); err != nil {
		return err
	}
	err = errors.Join(c.script(ctx, t), t.profiling.Wait())
	for _, audience := range t.audiences {
		audience.Close()
	}
	systems.HangUp()
	return errors.Join(err, t.server.Close())
}

// newAudience lasts until the trial ends.
func (t *trial) newAudience(feed *load.Feed, size int) (*load.Audience, error) {
	audience, err := load.NewAudience(feed, size)
	if err == nil {
		t.audiences = append(t.audiences, audience)
	}
	return audience, err
}

// gather returns an audience that has subscribed, once the server has come to rest.
func (t *trial) gather(ctx context.Context, feed *load.Feed, size int, dialect systems.Dialect) (*load.Audience, error) {
	audience, err := t.newAudience(feed, size)
	if err == nil {
		err = audience.Join(ctx, joinAtOnce, dialect)
	}
	systems.HangUp()
	t.awaitRest()
	return audience, err
}

// awaitRest waits a while for the server to finish earlier work.
func (t *trial) awaitRest() {
	const glance, tries = 50 * time.Millisecond, 100
	// Each relay polls even at rest.
	atRest := glance/5 + glance/20*time.Duration(len(t.server.Processes))
	for range tries {
		used := meter.Processes(t.server.PIDs()...)
		if time.Sleep(glance); used() < atRest {
			return
		}
	}
}

// verify sends one more message, to show that an audience really is subscribed, and counts its faults.
func (t *trial) verify(ctx context.Context, feed *load.Feed, audience *load.Audience) error {
	if err := feed.Fill(ctx, t.server.Publish, 1); err != nil {
		return err
	}
	audience.Await(ctx, patience)
	t.Count(audience.Tallies()...)
	return nil
}

// usage is what a piece of work took, in time and in CPU.
type usage struct{ elapsed, server, database, generator time.Duration }

func (t *trial) measure(work func() error) (used usage, err error) {
	profiled := t.profiles != "" && len(t.server.Relays) > 0
	if profiled {
		_ = t.profiling.Wait() // A relay takes one at a time, and perform gets the error.
		seconds := math.Ceil(t.duration.Seconds())
		t.profiling.Go(func() error { return t.saveProfile("cpu", fmt.Sprint("profile?seconds=", seconds)) })
	}
	database := meter.Family(t.server.DatabasePID)
	server, generator, began := meter.Processes(t.server.PIDs()...), meter.Processes(os.Getpid()), time.Now()
	err = work()
	used = usage{elapsed: time.Since(began), server: server(), generator: generator(), database: database()}
	if profiled {
		err = errors.Join(err, t.saveProfile("heap", "heap?gc=1"))
	}
	return used, err
}

var notInFileName = regexp.MustCompile(`[^\w]+`)

func (t *trial) saveProfile(kind, path string) error {
	profile, err := t.server.Relays[0].Admin("/debug/pprof/" + path)
	if err != nil {
		return err
	}
	name := notInFileName.ReplaceAllString(t.name, "-") + "." + kind + ".pprof"
	return errors.Join(os.MkdirAll(t.profiles, 0o755), os.WriteFile(filepath.Join(t.profiles, name), []byte(profile), 0o644))
}

func (t *trial) setUsage(used usage) {
	percent := func(cpu time.Duration) float64 { return 100 * cpu.Seconds() / used.elapsed.Seconds() }
	t.Set(serverCPU, percent(used.server))
	t.Set(databaseCPU, percent(used.database))
	t.Set(generatorCPU, percent(used.generator))
}

func (t *trial) setLatency(audience *load.Audience) {
	t.Set(p50, millis(audience.Latency(50)))
	t.Set(p99, millis(audience.Latency(99)))
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }

func medianMillis(times []time.Duration) float64 {
	return millis(slices.Sorted(slices.Values(times))[len(times)/2])
}

func microsEach(d time.Duration, count int) float64 { return d.Seconds() * 1e6 / float64(count) }
