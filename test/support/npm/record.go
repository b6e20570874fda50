package npm

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidewire/tidewire/test/support/node"
)

// Event is a step in the life of a client or a subscription.
type Event struct {
	Name string
	// Data is JSON, or empty.
	Data string
	At   time.Time
}

// record is what an object in the driver has reported.
type record struct {
	driver *Driver
	handle int64

	mu       sync.Mutex
	changed  chan struct{}
	events   []Event
	messages []string
}

func (r *record) add(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if event.Name == "message" {
		r.messages = append(r.messages, event.Data)
	} else {
		r.events = append(r.events, event)
	}
	close(r.changed)
	r.changed = make(chan struct{})
}

// await returns once done, which runs under the lock, is true.
func (r *record) await(ctx context.Context, done func() bool) error {
	for {
		r.mu.Lock()
		finished, changed := done(), r.changed
		r.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-changed:
		case <-r.driver.script.Ended():
			return r.driver.script.Err()
		case <-ctx.Done():
			return fmt.Errorf("%w after the events %v", ctx.Err(), r.EventNames())
		}
	}
}

func (r *record) invoke(ctx context.Context, result any, method string, args ...any) error {
	return r.driver.script.Call(ctx, "invoke", node.Args{"handle": r.handle, "method": method, "args": args}, result)
}

// Events is everything reported so far, but messages.
func (r *record) Events() []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// EventNames is the name of each of Events.
func (r *record) EventNames() (names []string) {
	for _, event := range r.Events() {
		names = append(names, event.Name)
	}
	return names
}

// Connected tells whether the last change of state was to connected.
// A Transmit subscription does not notice its stream's end: ask its client.
func (r *record) Connected() bool {
	for _, name := range slices.Backward(r.EventNames()) {
		switch name {
		case "connected":
			return true
		case "disconnected", "closed", "rejected", "failed":
			return false
		}
	}
	return false
}
