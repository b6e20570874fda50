// Package config reads the relay's settings: one optional file, variables that override it, and secrets.
package config

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

// MemoryPercent is Go's share of a container's memory limit. The rest is for what Go does not count, such as socket buffers.
const MemoryPercent = 75

// Config is a RealtimeCluster's spec without the fields that only Kubernetes needs.
type Config struct {
	Database Database `json:"database"`
	Tuning   Tuning   `json:"tuning"`
	Drain    Drain    `json:"drain"`
	Auth     Auth     `json:"auth"`
	// Rails, even if empty, says that the app owns the messages table.
	Rails   *Rails  `json:"rails"`
	Limits  Limits  `json:"limits"`
	Console Console `json:"console"`
	Watch   Watch   `json:"watch"`
}

// Database says where PostgreSQL is, and names what Tidewire uses in it.
type Database struct {
	// These five are used when DATABASE_URL is not set. Relays of 0.1.0 refuse their keys, so empty ones are left out.
	Adapter  string `json:"adapter,omitempty"`
	Host     string `json:"host,omitempty"`
	Port     int    `json:"port,omitempty"`
	Name     string `json:"name,omitempty"`
	Username string `json:"username,omitempty"`

	// A change of Schema or Table takes a restart.
	Schema string `json:"schema"`
	// Table is the messages table, as name or schema.name.
	Table string `json:"table"`
}

// Tuning trades latency and history against load on the database.
type Tuning struct {
	PollingInterval  Duration `json:"pollingInterval"`
	Retention        Duration `json:"retention"`
	LateCommitWindow Duration `json:"lateCommitWindow"`
}

// Drain paces a shutdown.
type Drain struct {
	// Delay is how long a stopping relay serves as usual, while it reports that it is not ready.
	Delay  Duration `json:"delay"`
	Window Duration `json:"window"`
}

// Auth says who may read what. Its zero value allows signed names only.
type Auth struct {
	PublicChannels []string `json:"publicChannels"`
	AllowedOrigins []string `json:"allowedOrigins"`
	// WhisperChannels lets subscribers of matching $pubsub and Turbo streams whisper.
	WhisperChannels []string `json:"whisperChannels"`
	// PresenceChannels lets them join a stream's presence, and see who else has.
	PresenceChannels []string `json:"presenceChannels"`
	// HistoryWindow is how far back a subscriber may ask without a cursor for the channel.
	HistoryWindow Duration `json:"historyWindow"`
	// RequireJWT refuses Action Cable connections, and signed names, that come with no token.
	RequireJWT bool     `json:"requireJWT"`
	JWKS       *JWKS    `json:"jwks"`
	Webhook    *Webhook `json:"webhook"`
}

// JWKS takes tokens from an identity provider.
type JWKS struct {
	// URL is where the provider publishes its keys.
	URL string `json:"url"`
	// A provider signs for many apps, and often for many tenants, so a token must name both of these.
	Issuer   string `json:"issuer"`
	Audience string `json:"audience"`
}

// Webhook asks the app about Transmit subscriptions.
type Webhook struct {
	URL string `json:"url"`
}

// Rails connects the relay to a Rails app.
type Rails struct {
	// CableURL is the app's own Action Cable, and RPCURL the endpoint of the anycable-rails gem. At most one is set.
	CableURL string `json:"cableURL"`
	RPCURL   string `json:"rpcURL"`
	// RPCChannels are the custom channel classes that may run through RPCURL.
	RPCChannels []string `json:"rpcChannels"`
	// TrustSignatures lets a signed name open its stream without asking the app.
	TrustSignatures bool   `json:"trustSignatures"`
	ChannelPrefix   string `json:"channelPrefix"`
}

// CallsRails reports whether a Rails app runs its own connection and channel classes for the relay.
func (c *Config) CallsRails() bool { return c.UsesCable() || c.UsesRPC() }

// UsesCable reports whether it does so in its own Action Cable.
func (c *Config) UsesCable() bool { return c.Rails != nil && c.Rails.CableURL != "" }

// UsesRPC reports whether it does so through the gem.
func (c *Config) UsesRPC() bool { return c.Rails != nil && c.Rails.RPCURL != "" }

// TrustsSignatures reports whether a signed name is enough to open its stream. A Rails app may ask for more.
func (c *Config) TrustsSignatures() bool { return c.Rails == nil || c.Rails.TrustSignatures }

// CheckStreamKey says whether this config can be used with a stream key.
func (c *Config) CheckStreamKey() error {
	if c.TrustsSignatures() || c.CallsRails() {
		return nil
	}
	return status.Problemf(status.InvalidConfig, "config: with a stream key and no way to ask the Rails app, a signed name "+
		"would go on working after a logout: set rails.rpcURL or rails.cableURL to let the app decide, or set rails.trustSignatures: true")
}

// Limits bound what clients and publishers can make a relay hold or do.
type Limits struct {
	Connections int `json:"connections"`
	// Subscriptions is per connection.
	Subscriptions int `json:"subscriptions"`
	// CommandsPerSecond is per connection, after a burst of twice Subscriptions.
	CommandsPerSecond int `json:"commandsPerSecond"`
	// CommandBytes bounds a WebSocket message from a client.
	CommandBytes int `json:"commandBytes"`
	// PayloadBytes bounds a message to clients.
	PayloadBytes int `json:"payloadBytes"`
	// BacklogBytes bounds what waits for one slow reader, TotalBacklogBytes what waits for all.
	BacklogBytes      int `json:"backlogBytes"`
	TotalBacklogBytes int `json:"totalBacklogBytes"`
	// ReplayMessages bounds one stream's history.
	ReplayMessages int `json:"replayMessages"`
	// AppCalls bounds the webhook and RPC calls in flight.
	AppCalls int `json:"appCalls"`
}

// Watch says what the app is told of, as it happens. Its zero value costs nothing.
type Watch struct {
	// Channels are patterns, without rails.channelPrefix.
	Channels []string `json:"channels"`
	// Connections adds the connect and disconnect of every Transmit client.
	Connections bool `json:"connections"`
}

// Enabled reports whether anything is watched.
func (w Watch) Enabled() bool { return len(w.Channels) > 0 || w.Connections }

// Console is the read-only page on the admin port.
type Console struct {
	Enabled bool `json:"enabled"`
}

// Default is the config of a relay that was given no file.
func Default() Config {
	return Config{
		Database: Database{Schema: "tidewire", Table: "solid_cable_messages"},
		Tuning: Tuning{
			PollingInterval:  Duration{25 * time.Millisecond},
			Retention:        Duration{24 * time.Hour},
			LateCommitWindow: Duration{time.Second},
		},
		Drain: Drain{Window: Duration{20 * time.Second}},
		Auth:  Auth{HistoryWindow: Duration{30 * time.Second}},
		Limits: Limits{
			Connections:       50_000,
			Subscriptions:     1000,
			CommandsPerSecond: 200,
			CommandBytes:      128 << 10,
			PayloadBytes:      2 << 20,
			BacklogBytes:      8 << 20,
			TotalBacklogBytes: 64 << 20,
			ReplayMessages:    100_000,
			AppCalls:          64,
		},
	}
}

// Digest names a config file's contents, so that the operator can tell which one a relay runs.
func Digest(file []byte) string {
	sum := sha256.Sum256(file)
	return hex.EncodeToString(sum[:8])
}
