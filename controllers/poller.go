package controllers

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilwait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	pollInterval, fastPollInterval = 2 * time.Second, 300 * time.Millisecond
	// A pod that is new or has new settings is polled faster for this long.
	fastPollDuration = 5 * time.Second
	pollTimeout      = 3 * time.Second
	// A relay's last report is used for this long after it stops answering.
	reportLifetime = 6 * time.Second
	maxReportBytes = 1 << 20
)

// An observation has neither field until the relay has answered, or has failed to for reportLifetime.
type observation struct {
	report      *status.Report
	unreachable error
}

// withoutCounters leaves out the counters, whose changes can wait for the next periodic reconcile.
func (o observation) withoutCounters() []any {
	if o.report == nil {
		return []any{o.unreachable != nil}
	}
	return []any{o.report.Ready, o.report.Problem, o.report.Config, lagging(o.report)}
}

// poller asks each relay for /status from a goroutine of its own, so that no reconcile waits for a relay.
type poller struct {
	http    *http.Client
	changed func(context.Context, types.NamespacedName)

	// ctx is the parent of every poll. It is cancelled under the mutex, so that no poll starts afterwards.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	mutex   sync.Mutex
	polls   map[types.NamespacedName]map[pollKey]*poll
}

type pollKey struct {
	pod types.UID
	url string
}

type poll struct {
	observation
	revision  string
	fastUntil time.Time
	stop      context.CancelFunc
}

func newPoller(changed func(context.Context, types.NamespacedName)) *poller {
	ctx, cancel := context.WithCancel(context.Background())
	return &poller{
		ctx: ctx, cancel: cancel,
		http: &http.Client{
			Timeout:       pollTimeout,
			Transport:     &http.Transport{DisableKeepAlives: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		changed: changed,
		polls:   map[types.NamespacedName]map[pollKey]*poll{},
	}
}

// Start waits for the manager to stop, and then for every poll.
func (p *poller) Start(ctx context.Context) error {
	<-ctx.Done()
	p.mutex.Lock()
	p.cancel()
	p.mutex.Unlock()
	p.running.Wait()
	return nil
}

// observe makes these the cluster's polled pods, and returns what is known of them so far.
func (p *poller) observe(cluster types.NamespacedName, pods []corev1.Pod) []relay {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	before, after := p.polls[cluster], map[pollKey]*poll{}
	relays := make([]relay, len(pods))
	for i := range pods {
		pod := &pods[i]
		relays[i].Pod = pod
		key := pollKey{pod.UID, statusURL(pod)}
		if key.url == "" || p.ctx.Err() != nil {
			continue
		}
		current := before[key]
		if current == nil {
			ctx, stop := context.WithCancel(p.ctx)
			current = &poll{stop: stop}
			p.running.Go(func() { p.run(ctx, cluster, key.url, current) })
		}
		if revision := pod.Annotations[resources.RevisionAnnotation]; revision != current.revision {
			current.revision, current.fastUntil = revision, time.Now().Add(fastPollDuration)
		}
		delete(before, key)
		after[key], relays[i].observation = current, current.observation
	}
	for _, gone := range before {
		gone.stop()
	}
	if p.polls[cluster] = after; len(after) == 0 {
		delete(p.polls, cluster)
	}
	return relays
}

func (p *poller) run(ctx context.Context, cluster types.NamespacedName, url string, poll *poll) {
	for answeredAt := time.Now(); ctx.Err() == nil; {
		report, err := p.fetch(ctx, url)

		p.mutex.Lock()
		before := poll.withoutCounters()
		if err == nil {
			poll.observation, answeredAt = observation{report: report}, time.Now()
		} else if time.Since(answeredAt) > reportLifetime {
			poll.observation = observation{unreachable: err}
		}
		changed := !reflect.DeepEqual(before, poll.withoutCounters())
		interval := pollInterval
		if settled := err == nil && report.Ready && report.Config.Revision == poll.revision; !settled && time.Now().Before(poll.fastUntil) {
			interval = fastPollInterval
		}
		p.mutex.Unlock()

		if changed {
			p.changed(ctx, cluster)
		}
		select {
		case <-ctx.Done():
		case <-time.After(utilwait.Jitter(interval, 0.1)):
		}
	}
}

func (p *poller) fetch(ctx context.Context, url string) (*status.Report, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := p.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", url, response.StatusCode)
	}
	var report status.Report
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReportBytes)).Decode(&report); err != nil {
		return nil, fmt.Errorf("%s did not answer with a report: %w", url, err)
	}
	// Every relay lists all the others, which would make our memory grow with the square of their number.
	report.Log.Relays = nil
	return &report, nil
}

// statusURL is empty unless the relay's container runs.
func statusURL(pod *corev1.Pod) string {
	running := false
	for _, container := range pod.Status.ContainerStatuses {
		running = running || container.Name == resources.Relay && container.State.Running != nil
	}
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if running && pod.Status.PodIP != "" && container.Name == resources.Relay && port.Name == resources.AdminPortName {
				return "http://" + net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(int(port.ContainerPort))) + "/status"
			}
		}
	}
	return ""
}
