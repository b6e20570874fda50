// Package npm drives the real client packages, any number of them in one Node process.
//
//	driver, err := npm.Start()
//	defer driver.Close()
//	client, err := driver.Open(ctx, npm.Options{Kind: npm.ActionCable, URL: relay.URL})
//	chat, err := client.Subscribe(ctx, wire.Public("chat")) // for Transmit, just "chat"
//	Eventually(chat.Messages).Should(Equal([]string{`"hello"`}))
//
// Clients report the events "connected", "disconnected" and, when they give up, "closed".
// ActionCable has no "closed", but has "told" with the reason of a disconnect frame.
// Subscriptions report "connected" and "rejected"; those of Action Cable also "disconnected";
// those of AnyCable also "closed", "presence", "history_received" and "history_not_found";
// and those of Transmit "failed" when a POST got no answer.
package npm

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/test/support/node"
)

// Kind is a client package, with its protocol.
type Kind string

// These are @rails/actioncable, @anycable/core with either protocol, and @adonisjs/transmit-client.
const (
	ActionCable      Kind = "actioncable"
	AnyCable         Kind = "anycable"
	AnyCableExtended Kind = "anycable-extended"
	Transmit         Kind = "transmit"
)

// Options describe a client.
type Options struct {
	Kind Kind `json:"kind"`
	// URL is http://host:port. For a socket it may be a whole ws:// URL instead.
	URL string `json:"url"`
	// Headers, such as Cookie and Origin, go with every request.
	Headers map[string]string `json:"headers,omitempty"`

	// PostURL is where Transmit's POSTs go. The default is URL.
	PostURL string `json:"postURL,omitempty"`
	// UID is the Transmit client's. The default is random.
	UID string `json:"uid"`

	// RetryDelay replaces AnyCable's wait of several seconds before a reconnect.
	RetryDelay time.Duration `json:"-"`
	// ClockAhead sets the clock of every client of the driver wrong, by that many seconds.
	ClockAhead int `json:"clockAhead,omitempty"`
	// Cable has more options for AnyCable's createCable, such as historyTimestamp or auth.
	Cable map[string]any `json:"cable,omitempty"`
}

// Driver is the Node process.
type Driver struct {
	script     *node.Script
	lastHandle atomic.Int64
	records    sync.Map // handle → *record
}

// Start runs a driver with no clients yet.
func Start() (*Driver, error) {
	d := &Driver{}
	var err error
	d.script, err = node.Start("driver.js", d.dispatch)
	return d, err
}

func (d *Driver) dispatch(line json.RawMessage) error {
	var event struct {
		Handle int64
		Name   string
		Data   json.RawMessage
	}
	err := json.Unmarshal(line, &event)
	if found, ok := d.records.Load(event.Handle); ok {
		found.(*record).add(Event{Name: event.Name, Data: string(event.Data), At: time.Now()})
	}
	return err
}

func (d *Driver) newRecord() *record {
	r := &record{driver: d, handle: d.lastHandle.Add(1), changed: make(chan struct{})}
	d.records.Store(r.handle, r)
	return r
}

// Open creates a client, which starts to connect.
func (d *Driver) Open(ctx context.Context, options Options) (*Client, error) {
	options.UID = cmp.Or(options.UID, rand.Text())
	if host, ok := strings.CutPrefix(options.URL, "http://"); ok && options.Kind != Transmit {
		options.URL = "ws://" + host + "/cable"
	}
	client := &Client{UID: options.UID, record: d.newRecord()}
	return client, d.script.Call(ctx, "open", node.Args{"handle": client.handle, "options": struct {
		Options
		RetryMs int64 `json:"retryMs"`
	}{options, options.RetryDelay.Milliseconds()}}, nil)
}

// Close ends every client. It fails if one of them had thrown an uncaught exception.
func (d *Driver) Close() error { return d.script.Close() }
