// Package status is what a relay says about itself at /status, and why a command failed.
// The operator reads relays of other versions, so fields are only ever added.
package status

import "time"

// Version is set by the linker in a release.
var Version = "dev"

// Report is the body of /status.
type Report struct {
	Version string `json:"version"`
	Replica string `json:"replica"`
	// Ready is what /readyz answers: true from the first good poll until the drain.
	Ready    bool `json:"ready"`
	Draining bool `json:"draining"`
	// Problem is why polling fails, and absent while it works.
	Problem *Problem `json:"problem,omitempty"`

	Connections   int `json:"connections"`
	Subscriptions int `json:"subscriptions"`
	// Deliveries counts the messages handed to connections since the relay started.
	Deliveries int64 `json:"deliveries"`
	// BacklogBytes is what waits for slow readers.
	BacklogBytes int64 `json:"backlogBytes"`
	// Position is how far the relay has followed the log.
	Position int64 `json:"position"`
	// LagSeconds is the time since the relay last had everything that was committed.
	LagSeconds float64 `json:"lagSeconds"`
	// Undeliverable counts rows by cause since the relay started.
	Undeliverable map[string]Undeliverable `json:"undeliverable,omitempty"`

	// Rails is absent without rails.cableURL.
	Rails *Rails `json:"rails,omitempty"`
	// JWKS is absent without auth.jwks.
	JWKS *JWKS `json:"jwks,omitempty"`

	Config Config `json:"config"`
	Log    Log    `json:"log"`
}

// Rails describes the relay's sockets to the app's own Action Cable.
type Rails struct {
	// Redialing counts the sockets that the app has lost, and that are not open again yet.
	Redialing int `json:"redialing"`
	// Error is why the last dial failed, and empty if it worked.
	Error string `json:"error,omitempty"`
	// InitializerMissing is as of the last dial that worked.
	InitializerMissing bool `json:"initializerMissing"`
}

// WithoutInitializer says what InitializerMissing means.
const WithoutInitializer = "the Rails app has no config/initializers/tidewire.rb, so every stream stays in Rails: Ruby does the fan-out, " +
	"and messages can be lost in a deploy or a late commit; run tidewire init rails in the app"

// JWKS describes the identity provider's keys.
type JWKS struct {
	// Keys counts those in use, which were read at FetchedAt.
	Keys      int       `json:"keys"`
	FetchedAt time.Time `json:"fetchedAt,omitzero"`
	// Error is why the last fetch failed or gave no key, and empty if it worked.
	Error string `json:"error,omitempty"`
}

// Undeliverable describes the rows that failed for one cause.
type Undeliverable struct {
	Count  int64     `json:"count"`
	LastID int64     `json:"lastId"`
	LastAt time.Time `json:"lastAt"`
}

// Config tells which settings are in force.
type Config struct {
	// Digest is config.Digest of the file in force.
	Digest string `json:"digest"`
	// Revision is TIDEWIRE_REVISION as it stood at the last read, good or bad.
	Revision string `json:"revision,omitempty"`
	// Error is why the last read was refused; the settings before it stay in force.
	Error string `json:"error,omitempty"`
	// Reason classes Error, where more is known than that a value is bad.
	Reason Reason `json:"reason,omitempty"`

	PollingInterval  string `json:"pollingInterval"`
	Retention        string `json:"retention"`
	LateCommitWindow string `json:"lateCommitWindow"`
}

// Log is the state that all relays share, as last read from the database.
type Log struct {
	Head int64 `json:"head"`
	// OpenGaps counts the id ranges in which a row may yet commit.
	OpenGaps         int64   `json:"openGaps"`
	OldestGapSeconds float64 `json:"oldestGapSeconds"`
	// Publishers have held an id for longer than lateCommitWindow.
	Publishers []Publisher `json:"publishers,omitempty"`
	Consumers  []Consumer  `json:"consumers,omitempty"`
	// Relays have been alive in the last few seconds.
	Relays []Relay `json:"relays,omitempty"`
	// UpkeepError is why trimming fails, and empty while it works.
	UpkeepError string `json:"upkeepError,omitempty"`
}

// Publisher is an open transaction that has drawn a message id.
type Publisher struct {
	// PID is 0 for a prepared transaction.
	PID         int    `json:"pid"`
	Prepared    string `json:"prepared,omitempty"`
	User        string `json:"user,omitempty"`
	Application string `json:"application,omitempty"`
	// OpenSeconds is at least how long it has held the id.
	OpenSeconds float64 `json:"openSeconds"`
}

// Consumer is a named cursor.
type Consumer struct {
	Name     string `json:"name"`
	Position int64  `json:"position"`
	// Behind counts the log positions after the cursor.
	Behind int64 `json:"behind"`
	// LagSeconds is the age of the oldest message after the cursor.
	LagSeconds float64 `json:"lagSeconds"`
	// HoldsRetention is true while expired messages are kept for this consumer.
	HoldsRetention bool `json:"holdsRetention"`
	// Valid is false once the cursor no longer belongs to the log.
	Valid bool `json:"valid"`
}

// Relay is one replica, as it last described itself in the database.
type Relay struct {
	Replica     string `json:"replica"`
	Version     string `json:"version"`
	Connections int    `json:"connections"`
	Draining    bool   `json:"draining"`
	// StartedAt tells apart the relays of one host. At is when the figures were taken, by the same clock.
	StartedAt     time.Time `json:"startedAt"`
	At            time.Time `json:"at"`
	Subscriptions int       `json:"subscriptions"`
	Deliveries    int64     `json:"deliveries"`
	LagSeconds    float64   `json:"lagSeconds"`
	// RetentionSeconds keeps other relays from trimming what this one has promised.
	RetentionSeconds float64 `json:"retentionSeconds"`
	// Console says that this relay serves the console. While any does, each lists its busiest channels in Channels.
	Console  bool      `json:"console,omitempty"`
	Channels []Channel `json:"channels,omitempty"`
	// Stopped is set in the last description of a relay that has shut down.
	Stopped bool `json:"stopped,omitempty"`
	// Cluster is TIDEWIRE_CLUSTER, the name under which that retention is recorded.
	Cluster string `json:"cluster,omitempty"`
}

// Channel is a channel's activity on one relay, since its first subscriber there.
type Channel struct {
	// Name is bytes, which JSON writes in Base64, so that no name can upset the database's JSON parser.
	Name        []byte `json:"name"`
	Subscribers int    `json:"subscribers"`
	Deliveries  int64  `json:"deliveries"`
	// PerSecond is absent until there are two counts to compare.
	PerSecond *float64 `json:"perSecond,omitempty"`
}

// The operator and the console judge by the same limits, so that they agree.
const (
	// MaxRelayLag is how far a relay may be behind, beyond its polling interval, and still count as delivering.
	MaxRelayLag = 10 * time.Second
	// MaxConsumerLag is how far a consumer may be behind before that is reported.
	MaxConsumerLag = 5 * time.Minute
)

// Lagging reports whether a relay with this config and lag no longer counts as delivering.
func (c Config) Lagging(lagSeconds float64) bool {
	interval, _ := time.ParseDuration(c.PollingInterval) // The relay wrote it.
	return lagSeconds > (interval + MaxRelayLag).Seconds()
}

// Lagging reports whether the consumer is further behind than MaxConsumerLag.
func (c Consumer) Lagging() bool { return c.LagSeconds > MaxConsumerLag.Seconds() }
