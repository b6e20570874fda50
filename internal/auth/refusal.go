package auth

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/config"
)

const (
	causeWrongSignature  = "the name's signature was not made with a key in " + config.StreamKeyVar
	causeAppDecides      = "the Rails app decides who gets a signed stream: subscribe through Turbo::StreamsChannel and rails.cableURL or rails.rpcURL, or set rails.trustSignatures"
	causeNeedsLogin      = "rails.cableURL, rails.rpcURL or auth.requireJWT asks for a login, which Transmit does not bring, so it takes no signed name"
	causeNotPublic       = "the name is not signed, and matches nothing in auth.publicChannels"
	causeInternal        = "no client may read an internal channel"
	causeUnlistedChannel = "a custom channel runs only through rails.cableURL, or through rails.rpcURL if rails.rpcChannels lists it"
	causeForeignOrigin   = "this Origin is not in auth.allowedOrigins"
	causeEventsLogin     = "rails.cableURL or rails.rpcURL has the app log each client in, which it cannot do for /events"

	causeNoToken       = "auth.requireJWT is set, and the connection brought no token that " + config.JWTKeyVar + " or auth.jwks can check"
	causeBadToken      = "the token is malformed, or was not signed with a key in " + config.JWTKeyVar + " or at auth.jwks.url"
	causeUnknownKey    = "auth.jwks.url has no signing key with the token's kid and algorithm"
	causeNoProvider    = "the token's key is not known yet, and auth.jwks.url cannot be asked for it now"
	causeMissingClaim  = "a token that auth.jwks checks must have the claims iss, aud and exp"
	causeWrongIssuer   = "the token's iss is not auth.jwks.issuer"
	causeWrongAudience = "the token's aud does not have auth.jwks.audience"
	causeEarlyToken    = "the token is not valid yet"
	causeExpiredToken  = "the token has expired"
)

// Refusal is why a client may not have something.
type Refusal struct {
	// Cause is one of a fixed set of sentences.
	Cause string
	// Name is the channel class or the origin concerned. It is never a stream's name, which may be a secret.
	Name string
}

// Expired reports whether the client brought a token that was good once.
func (r *Refusal) Expired() bool { return r.Cause == causeExpiredToken }

// Temporary reports whether the decision could not be made, so that the client should try again.
func (r *Refusal) Temporary() bool { return r.Cause == causeNoProvider }

const (
	// The same line is logged once in repeatInterval. Each cause gets a line a second, after a burst.
	repeatInterval = time.Minute
	linesInBurst   = 20
)

var refusalLog = struct {
	sync.Mutex
	limiters map[string]*rate.Limiter
	logged   map[Refusal]bool
	since    time.Time
}{limiters: map[string]*rate.Limiter{}}

// Log writes a line at a bounded rate, since anyone can cause a refusal.
func (r *Refusal) Log() {
	line := Refusal{Cause: r.Cause, Name: fmt.Sprintf("%.200s", r.Name)}
	if !line.isDue() {
		return
	}
	attributes := []any{"cause", line.Cause}
	if line.Name != "" {
		attributes = append(attributes, "name", line.Name)
	}
	slog.Warn("refused a client", attributes...)
}

func (r Refusal) isDue() bool {
	l := &refusalLog
	l.Lock()
	defer l.Unlock()
	if time.Since(l.since) > repeatInterval {
		l.logged, l.since = map[Refusal]bool{}, time.Now()
	}
	if l.limiters[r.Cause] == nil {
		l.limiters[r.Cause] = rate.NewLimiter(1, linesInBurst)
	}
	if l.logged[r] || !l.limiters[r.Cause].Allow() {
		return false
	}
	l.logged[r] = true
	return true
}
