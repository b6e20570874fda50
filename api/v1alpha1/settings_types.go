package v1alpha1

// Duration is text, not metav1.Duration, which knows neither days nor Rails' way to write one.
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule=`size(self) > 0 && self.matches('^([0-9]+([.][0-9]+)?d)?([0-9]+([.][0-9]+)?(h|m|s|ms|us|ns))*$') || self.matches('^[0-9][0-9_]*([.][0-9]+)?[.](second|minute|hour|day|week|fortnight|month|year)s?$')`,message="must be a duration such as 25ms, 1h30m, 1d or 1.day"
type Duration string

// URL is an address of the app.
// +kubebuilder:validation:MaxLength=2048
// +kubebuilder:validation:XValidation:rule="isURL(self) && url(self).getScheme() in ['http', 'https'] && size(url(self).getHost()) > 0",message="must be an http:// or https:// URL"
type URL string

// SecretRef names a Secret in the RealtimeCluster's namespace.
type SecretRef struct {
	// The name of a Secret in this namespace.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
}

// SecretKeyRef names one value in a Secret.
type SecretKeyRef struct {
	// The name of a Secret in this namespace.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
	// The key within that Secret.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	Key string `json:"key"`
}

// Database says how to reach PostgreSQL or MySQL, and what to use in it.
// +kubebuilder:validation:XValidation:rule="has(self.urlSecretRef) != has(self.host)",message="set either urlSecretRef or host"
// +kubebuilder:validation:XValidation:rule="has(self.host) || !(has(self.adapter) || has(self.port) || has(self.name) || has(self.username) || has(self.usernameSecretRef) || has(self.passwordSecretRef))",message="adapter, port, name, username, usernameSecretRef and passwordSecretRef need host"
// +kubebuilder:validation:XValidation:rule="!has(self.host) || has(self.name) && has(self.username) != has(self.usernameSecretRef)",message="host needs name, and either username or usernameSecretRef"
type Database struct {
	// The connection URL, such as postgres://user:password@host/name or mysql2://user:password@host/name.
	// SQLite is refused, since pods cannot share its file. A new value reaches running relays.
	URLSecretRef *SecretKeyRef `json:"urlSecretRef,omitempty"`
	// In place of a URL: the server's name or address, the directory of PostgreSQL's socket, or MySQL's socket.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host,omitempty"`
	// With host: the kind of server, as Rails names it. The last three mean MySQL or MariaDB. Default: postgresql.
	// +kubebuilder:validation:Enum=postgresql;mysql;mysql2;trilogy
	Adapter string `json:"adapter,omitempty"`
	// With host: the server's port. Default: 5432, or 3306 for MySQL.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
	// With host: the name of the database.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name,omitempty"`
	// With host: the user, where no Secret holds it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Username string `json:"username,omitempty"`
	// With host: the user. A new value reaches running relays.
	UsernameSecretRef *SecretKeyRef `json:"usernameSecretRef,omitempty"`
	// With host: the password, as it is, with no percent-encoding. A new value reaches running relays.
	PasswordSecretRef *SecretKeyRef `json:"passwordSecretRef,omitempty"`
	// A URL with the right to create the schema, seen only by the migration. Default: the relays' own login.
	MigrationURLSecretRef *SecretKeyRef `json:"migrationURLSecretRef,omitempty"`
	// Certificates for the connection.
	// +optional
	TLS DatabaseTLS `json:"tls,omitzero"`
	// The schema that holds Tidewire's own tables and functions. On MySQL it is the prefix of the tables' names.
	// It cannot be changed. Default: tidewire.
	// +kubebuilder:default=tidewire
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z_][A-Za-z0-9_]*$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed: make a new RealtimeCluster"
	Schema string `json:"schema,omitempty"`
	// The messages table, as name or schema.name. It cannot be changed. Default: solid_cable_messages.
	// +kubebuilder:default=solid_cable_messages
	// +kubebuilder:validation:MaxLength=127
	// +kubebuilder:validation:Pattern=`^([A-Za-z_][A-Za-z0-9_]{0,62}\.)?[A-Za-z_][A-Za-z0-9_]{0,62}$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed: make a new RealtimeCluster"
	Table string `json:"table,omitempty"`
}

// DatabaseTLS holds certificates for the connection to the database.
type DatabaseTLS struct {
	// The authority that signed the server's certificate. With it, the certificate and its name are verified unless the URL says otherwise.
	CASecretRef *SecretKeyRef `json:"caSecretRef,omitempty"`
	// A client certificate, in the keys tls.crt and tls.key.
	ClientCertSecretRef *SecretRef `json:"clientCertSecretRef,omitempty"`
}

// Tuning trades latency and history against load on the database.
// +kubebuilder:validation:XValidation:rule="!has(self.retention) || !self.retention.matches('^([0-9.]+([hms]|[mun]s))+$') || !self.pollingInterval.matches('^([0-9.]+([hms]|[mun]s))+$') || duration(self.retention) >= duration(self.pollingInterval) + duration(self.pollingInterval)",message="retention must be at least twice pollingInterval"
type Tuning struct {
	// The longest that a message waits before a relay looks for it, from 1ms to 1m. Relays on PostgreSQL are usually
	// woken sooner. Default: 25ms.
	// +kubebuilder:default="25ms"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+([dhms]|[mun]s))+$') || (!self.contains('d') && duration(self) >= duration('1ms') && duration(self) <= duration('1m'))",message="must be between 1ms and 1m"
	PollingInterval Duration `json:"pollingInterval,omitempty"`
	// How long messages are kept, and so how far back a client can resume, from 1s to 3650d. Default: 24h.
	// +kubebuilder:default="24h"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+([dhms]|[mun]s))+$') || (self.contains('d') ? !self.matches('^[0.]+d$') && double(self.split('d')[0]) <= 3650.0 : duration(self) >= duration('1s') && duration(self) <= duration('87600h'))",message="must be between 1s and 3650d"
	Retention Duration `json:"retention,omitempty"`
	// How long a missing id is simply read again before relays look for its holder, and the age past which that
	// holder is reported, from 1ms to 1d. On PostgreSQL it trades cost, never correctness. Default: 1s.
	// +kubebuilder:default="1s"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+([dhms]|[mun]s))+$') || (self.contains('d') ? self == '1d' : duration(self) >= duration('1ms') && duration(self) <= duration('24h'))",message="must be between 1ms and 1d"
	LateCommitWindow Duration `json:"lateCommitWindow,omitempty"`
}

// Drain paces a shutdown.
type Drain struct {
	// How long a stopping relay goes on serving as usual, so that load balancers can drop it first, from 0s to 1h.
	// A change replaces the relays. Default: a quarter of window, from 2 to 5 seconds.
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+([dhms]|[mun]s))+$') || (self.contains('d') ? self == '0d' : duration(self) <= duration('1h'))",message="must be between 0s and 1h"
	Delay Duration `json:"delay,omitempty"`
	// The time over which a stopping relay closes its connections, from 0s to 1h. The grace period
	// follows from it, so a change replaces the relays. Default: 20s.
	// +kubebuilder:default="20s"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+([dhms]|[mun]s))+$') || (self.contains('d') ? self == '0d' : duration(self) <= duration('1h'))",message="must be between 0s and 1h"
	Window Duration `json:"window,omitempty"`
}

// Auth says who may read and publish.
// +kubebuilder:validation:XValidation:rule="!has(self.requireJWT) || !self.requireJWT || has(self.jwtKeySecretRef) || has(self.jwks)",message="requireJWT needs jwtKeySecretRef or jwks"
type Auth struct {
	// The key that verifies signed stream names. Several keys, one a line, overlap during a rotation.
	// With rails, it needs rails.cableURL, rails.rpcURL or rails.trustSignatures.
	StreamKeySecretRef *SecretKeyRef `json:"streamKeySecretRef,omitempty"`
	// The bearer token for POST /_broadcast, which is off without it.
	PublishKeySecretRef *SecretKeyRef `json:"publishKeySecretRef,omitempty"`
	// The key that verifies JWT identification.
	JWTKeySecretRef *SecretKeyRef `json:"jwtKeySecretRef,omitempty"`
	// Takes tokens from an identity provider.
	JWKS *JWKS `json:"jwks,omitempty"`
	// Refuse Action Cable connections, and signed names, that come with no token. Default: false.
	RequireJWT bool `json:"requireJWT,omitempty"`
	// Patterns, such as news/*, of channels that anyone may read. Default: none.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=512
	PublicChannels []string `json:"publicChannels,omitempty"`
	// Patterns of streams whose subscribers may whisper. Default: none.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=512
	WhisperChannels []string `json:"whisperChannels,omitempty"`
	// Patterns of signed and public streams whose subscribers may join their presence and see who else has. Default: none.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=512
	PresenceChannels []string `json:"presenceChannels,omitempty"`
	// How far back a subscriber with no cursor for the channel may ask for history, from 0s to 3650d. Default: 30s.
	// ---
	// The default is the relay's. One in the schema would reach every config file, and 0.1.0 relays refuse this key.
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+([dhms]|[mun]s))+$') || (self.contains('d') ? double(self.split('d')[0]) <= 3650.0 : duration(self) <= duration('87600h'))",message="must be between 0s and 3650d"
	HistoryWindow Duration `json:"historyWindow,omitempty"`
	// Origins, such as https://app.example.com, from which browsers may connect. Default: only the request's own.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=512
	// +kubebuilder:validation:items:Pattern=`^(\*|null|file://|[A-Za-z][A-Za-z0-9+.-]*://[^/?#@\s]+/?)$`
	AllowedOrigins []string `json:"allowedOrigins,omitempty"`
	// Asks the app about Transmit subscriptions.
	Webhook *Webhook `json:"webhook,omitempty"`
}

// JWKS takes RS256, ES256 and EdDSA tokens from an identity provider.
type JWKS struct {
	// Where the provider publishes its keys. It is an https:// URL, unless it is on localhost.
	// +kubebuilder:validation:XValidation:rule=`self.matches('^(https://|http://(localhost|127([.][0-9]{1,3}){3}|\\[::1\\])(:[0-9]+)?(/|$))')`,message="must be an https:// URL, or an http:// URL on localhost"
	URL URL `json:"url"`
	// The claim iss that a token must have.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	Issuer string `json:"issuer"`
	// A value that a token must have in its claim aud.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	Audience string `json:"audience"`
}

// App says how relays reach the app, for the webhook and for Rails.
type App struct {
	// The authority that signed the certificate of an https:// app or of auth.jwks.url, in PEM. It is trusted beside the public ones.
	// A new value reaches running relays.
	CASecretRef *SecretKeyRef `json:"caSecretRef,omitempty"`
}

// Webhook asks the app about Transmit subscriptions.
type Webhook struct {
	// Where to POST each subscription: 2xx allows it, and 4xx other than 408 and 429 denies it.
	URL URL `json:"url"`
}

// Rails connects the relays to a Rails app.
// +kubebuilder:validation:XValidation:rule="!has(self.cableURL) || !has(self.rpcURL) && (!has(self.rpcChannels) || size(self.rpcChannels) == 0)",message="cableURL excludes rpcURL and rpcChannels"
type Rails struct {
	// The app's own Action Cable, such as ws://web/cable, which then runs every connection and channel. Default: none.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="isURL(self) && self.matches('^wss?://[^/@?#][^@?#]*$')",message="must be a ws:// or wss:// URL with no login or query"
	CableURL string `json:"cableURL,omitempty"`
	// The app's AnyCable HTTP RPC endpoint, which runs its connection and channel classes in place of cableURL. Default: none.
	RPCURL URL `json:"rpcURL,omitempty"`
	// The bearer token for rpcURL.
	RPCKeySecretRef *SecretKeyRef `json:"rpcKeySecretRef,omitempty"`
	// The custom channel classes, such as ChatChannel, that may run through rpcURL. Any other is rejected. Default: none.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=512
	// +kubebuilder:validation:items:Pattern=`^\p{Lu}[\p{L}\p{N}_]*(::\p{Lu}[\p{L}\p{N}_]*)*$`
	RPCChannels []string `json:"rpcChannels,omitempty"`
	// Let a signed name open its stream without asking the app, even after its holder has logged out. Default: false.
	TrustSignatures bool `json:"trustSignatures,omitempty"`
	// The channel_prefix of the app's cable.yml. Default: none.
	// +kubebuilder:validation:MaxLength=512
	ChannelPrefix string `json:"channelPrefix,omitempty"`
}

// Limits bound what clients and publishers can make one relay hold or do.
// +kubebuilder:validation:XValidation:rule="!has(self.backlogBytes) || type(self.backlogBytes) == string || type(self.totalBacklogBytes) == string || self.totalBacklogBytes >= self.backlogBytes",message="totalBacklogBytes must be at least backlogBytes"
type Limits struct {
	// Connections per relay. Default: 50000.
	// +kubebuilder:default=50000
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000000
	Connections int64 `json:"connections,omitempty"`
	// Subscriptions per connection. Default: 1000.
	// +kubebuilder:default=1000
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Subscriptions int64 `json:"subscriptions,omitempty"`
	// Commands a second per connection, after a burst of twice subscriptions. Default: 200.
	// +kubebuilder:default=200
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	CommandsPerSecond int64 `json:"commandsPerSecond,omitempty"`
	// The size of a WebSocket message from a client, from 1Ki to 64Mi. Default: 131072 (128 KiB).
	// +kubebuilder:default=131072
	// +kubebuilder:validation:XValidation:rule="type(self) == string || self >= 1024 && self <= 67108864",message="must be between 1Ki and 64Mi"
	// +optional
	CommandBytes Size `json:"commandBytes,omitzero"`
	// The size of a message to clients, from 1Ki to 256Mi. Default: 2097152 (2 MiB).
	// +kubebuilder:default=2097152
	// +kubebuilder:validation:XValidation:rule="type(self) == string || self >= 1024 && self <= 268435456",message="must be between 1Ki and 256Mi"
	// +optional
	PayloadBytes Size `json:"payloadBytes,omitzero"`
	// What may wait for one slow reader, from 1Ki to 1Gi. Default: 8388608 (8 MiB).
	// +kubebuilder:default=8388608
	// +kubebuilder:validation:XValidation:rule="type(self) == string || self >= 1024 && self <= 1073741824",message="must be between 1Ki and 1Gi"
	// +optional
	BacklogBytes Size `json:"backlogBytes,omitzero"`
	// What may wait for all slow readers together, from 1Ki to 1Ti. Default: 67108864 (64 MiB).
	// +kubebuilder:default=67108864
	// +kubebuilder:validation:XValidation:rule="type(self) == string || self >= 1024 && self <= 1099511627776",message="must be between 1Ki and 1Ti"
	// +optional
	TotalBacklogBytes Size `json:"totalBacklogBytes,omitzero"`
	// Messages in one stream's replayed history. Default: 100000.
	// +kubebuilder:default=100000
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000000
	ReplayMessages int64 `json:"replayMessages,omitempty"`
	// Webhook and RPC calls in flight. Default: 64.
	// +kubebuilder:default=64
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	AppCalls int64 `json:"appCalls,omitempty"`
}

// Watch says what the app is told of, as messages on the channel $$tidewire/who.
type Watch struct {
	// Patterns of channels for which the app is told of occupied and empty, and of Transmit's subscribe and unsubscribe. Default: none.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=512
	Channels []string `json:"channels,omitempty"`
	// Also tell of the connect and disconnect of every Transmit client. Default: false.
	Connections bool `json:"connections,omitempty"`
}

// Console is the read-only page on the admin port.
type Console struct {
	// Serve the page at / on port 9090, which the Service does not expose. Default: false.
	Enabled bool `json:"enabled,omitempty"`
}
