package controllers

import (
	"context"
	"net"
	"reflect"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	pollInterval, fastPollInterval = 2 * time.Second, 300 * time.Millisecond
	// A pod that is new or has new settings is polled faster for this long.
	fastPollDuration = 5 * time.Second
	// A relay's last report is used for this long after it stops answering.
	reportLifetime = 6 * time.Second
)

// An observation has neither field until the relay has answered, or has failed to for reportLifetime.
type observation struct {
	report      *status.Report
	unreachable error
}

// summary is all of an observation that status shows.
type summary struct {
	// A change of state is reconciled at once, and a change of details within recheckInterval.
	state, details []any
}

func (o observation) summary() summary {
	if o.report == nil {
		return summary{state: []any{o.unreachable != nil}}
	}
	return summary{
		state:   []any{o.report.Ready, o.report.Problem, o.report.Config, lagging(o.report)},
		details: []any{o.report.Connections, warnings([]relay{{observation: o}})},
	}
}

// poller asks each relay for /status from a goroutine of its own, so that no reconcile waits for a relay.
type poller struct {
	// reconcile asks for a cluster to be reconciled within some time. It is set before the first reconcile.
	reconcile func(cluster types.NamespacedName, within time.Duration)

	// ctx is the parent of every poll. It is cancelled under the mutex, so that no poll starts afterwards.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	mutex   sync.Mutex
	polls   map[types.NamespacedName]map[pollKey]*poll
}

type pollKey struct {
	pod     types.UID
	address string
}

type poll struct {
	observation
	revision  string
	fastUntil time.Time
	// offset is the poll's place in each interval. A cluster's relays are spaced evenly, so that a fault which they
	// share shows soonest. All clusters use the same places, because waking the process costs more than a poll.
	offset time.Duration
	stop   context.CancelFunc
}

func newPoller() *poller {
	ctx, cancel := context.WithCancel(context.Background())
	return &poller{ctx: ctx, cancel: cancel, polls: map[types.NamespacedName]map[pollKey]*poll{}}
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
		key := pollKey{pod.UID, adminAddress(pod)}
		if key.address == "" || p.ctx.Err() != nil {
			continue
		}
		current := before[key]
		if current == nil {
			ctx, stop := context.WithCancel(p.ctx)
			current = &poll{stop: stop}
			p.running.Go(func() { p.run(ctx, cluster, key.address, current) })
		}
		if revision := pod.Annotations[resources.RevisionAnnotation]; revision != current.revision {
			current.revision, current.fastUntil = revision, time.Now().Add(fastPollDuration)
		}
		current.offset = pollInterval * time.Duration(i) / time.Duration(len(pods))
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

func (p *poller) run(ctx context.Context, cluster types.NamespacedName, address string, poll *poll) {
	client, last := statusClient{address: address}, observation{}.summary()
	for answeredAt := time.Now(); ctx.Err() == nil; {
		report, err := client.fetch(ctx)

		p.mutex.Lock()
		if err == nil {
			poll.observation, answeredAt = observation{report: report}, time.Now()
		} else if time.Since(answeredAt) > reportLifetime {
			poll.observation = observation{unreachable: err}
		}
		observed := poll.observation
		pause := pollInterval - time.Duration(time.Now().Add(-poll.offset).UnixNano())%pollInterval
		if settled := err == nil && report.Ready && report.Config.Revision == poll.revision; !settled && time.Now().Before(poll.fastUntil) {
			pause = fastPollInterval
		}
		p.mutex.Unlock()

		current := observed.summary()
		if !reflect.DeepEqual(last.state, current.state) {
			p.reconcile(cluster, 0)
		} else if !reflect.DeepEqual(last.details, current.details) {
			p.reconcile(cluster, recheckInterval-pollInterval)
		}
		last = current
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// adminAddress is empty unless the relay's container runs.
func adminAddress(pod *corev1.Pod) string {
	running := false
	for _, container := range pod.Status.ContainerStatuses {
		running = running || container.Name == resources.Relay && container.State.Running != nil
	}
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if running && pod.Status.PodIP != "" && container.Name == resources.Relay && port.Name == resources.AdminPortName {
				return net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(int(port.ContainerPort)))
			}
		}
	}
	return ""
}
