package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	statusSuccess = 1
	statusRefused = 2

	// rpcTimeout is long because calls queue for the app's few threads, and it runs them even once they are given up.
	rpcTimeout = 20 * time.Second
)

// The methods of AnyCable's HTTP RPC, through which a Rails app runs its own connection and channels.
var connectCall, commandCall, disconnectCall = metrics.NewAppCall("connect"), metrics.NewAppCall("command"), metrics.NewAppCall("disconnect")

var (
	// ErrRaised marks a call that the app has run, at least in part, and that ended in an error.
	ErrRaised = errors.New("the app failed")
	// ErrUnknownChannel is the exception for a channel that the app does not have.
	ErrUnknownChannel = fmt.Errorf("%w: no such channel", ErrRaised)

	errWrongKey = errors.New("HTTP 401: " + config.RPCKeyVar + " is not the app's http_rpc_secret")
)

// NotRun reports whether a call failed before the app's code could run it, so that it may be made again.
func NotRun(err error) bool {
	return err != nil && !errors.Is(err, ErrRaised) && !errors.Is(err, ErrUnanswered)
}

// State is what the app keeps with the relay between calls, for a connection or a subscription.
type State map[string]string

func (s *State) merge(changes State) {
	for name, value := range changes {
		if value == "" {
			delete(*s, name)
			continue
		}
		if *s == nil {
			*s = State{}
		}
		(*s)[name] = value
	}
}

// WhisperStream is where a subscription may whisper, if anywhere.
func (s State) WhisperStream() string { return s["$w"] }

// PresenceStream is the room that a subscription may join, if any.
func (s State) PresenceStream() string { return s["$p"] }

// ForgetPresenceStream takes the room away.
func (s State) ForgetPresenceStream() { delete(s, "$p") }

// Answer is the app's verdict and what it asks of the relay.
type Answer struct {
	Status int    `json:"status"`
	Error  string `json:"error_msg"`
	// Transmissions are frames for the client, already encoded.
	Transmissions  []string `json:"transmissions"`
	Identifiers    string   `json:"identifiers"`
	Disconnect     bool     `json:"disconnect"`
	StopStreams    bool     `json:"stop_streams"`
	Streams        []string `json:"streams"`
	StoppedStreams []string `json:"stopped_streams"`
	Presence       *struct {
		Type string `json:"type"`
		ID   string `json:"id"`
		// Info is JSON, unless the app gave a string, which the gem leaves as it is.
		Info string `json:"info"`
	} `json:"presence"`
	Env struct {
		Connection State `json:"cstate"`
		Channel    State `json:"istate"`
	} `json:"env"`
}

// Refused reports a deliberate no. A failure of the app is an error instead.
func (a *Answer) Refused() bool { return a.Status == statusRefused }

// RPCSession is one connection as the app sees it. Its calls must not overlap.
type RPCSession struct {
	// Identifiers is JSON, from Connect or from a token.
	Identifiers string

	client   *Client
	settings func() *config.Settings
	url, sid string
	env      env
}

// NewRPCSession keeps what the app needs of the request that opened a connection.
func NewRPCSession(client *Client, settings func() *config.Settings, rpcURL, sid string, request *http.Request) *RPCSession {
	return &RPCSession{client: client, settings: settings, url: rpcURL, sid: sid, env: describe(request)}
}

// Connect runs the app's connection check.
func (s *RPCSession) Connect(ctx context.Context) (*Answer, error) {
	answer, err := s.call(ctx, connectCall, map[string]any{"env": s.env})
	if err == nil {
		s.Identifiers = answer.Identifiers
	}
	return answer, err
}

// Command runs subscribe, unsubscribe or message on a channel, and updates that channel's state.
func (s *RPCSession) Command(ctx context.Context, command, identifier, data string, state *State) (*Answer, error) {
	withChannel := s.env
	withChannel.Channel = *state
	answer, err := s.call(ctx, commandCall, map[string]any{
		"command": command, "identifier": identifier, "connection_identifiers": s.Identifiers, "data": data, "env": withChannel,
	})
	if err == nil {
		state.merge(answer.Env.Channel)
	}
	return answer, err
}

// Disconnect tells the app that the connection has gone, with the state of each subscription that it still had.
func (s *RPCSession) Disconnect(ctx context.Context, channels map[string]State) error {
	withChannels := s.env
	withChannels.Channel = State{}
	identifiers := []string{}
	for identifier, state := range channels {
		identifiers = append(identifiers, identifier)
		if len(state) > 0 {
			encoded, _ := json.Marshal(state) // Strings always encode.
			withChannels.Channel[identifier] = string(encoded)
		}
	}
	_, err := s.call(ctx, disconnectCall, map[string]any{"identifiers": s.Identifiers, "subscriptions": identifiers, "env": withChannels})
	return err
}

func (s *RPCSession) call(ctx context.Context, method *metrics.AppCall, request any) (*Answer, error) {
	settings := s.settings()
	// A session outlives a change of address, and the removal of one.
	if settings.UsesRPC() {
		s.url = settings.Rails.RPCURL
	}
	address, err := url.JoinPath(s.url, method.Name)
	if err != nil {
		return nil, err
	}
	keys := settings.RPCKeys
	if len(keys) == 0 {
		keys = []config.Key{{}}
	}
	var answer Answer
	// The app knows one key, which during a rotation may be any of these.
	for _, key := range keys {
		call := Call{Kind: method, URL: address, Header: s.header(key), Body: request, Timeout: rpcTimeout, Read: answer.read}
		if err = s.client.Post(ctx, call); !errors.Is(err, errWrongKey) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	s.env.Connection.merge(answer.Env.Connection)
	return &answer, nil
}

func (s *RPCSession) header(key config.Key) http.Header {
	// Without the last, an app with force_ssl would redirect a call made inside the cluster.
	header := http.Header{"X-Anycable-Meta-Sid": {s.sid}, "X-Anycable-Meta-Protov": {"v1"}, "X-Forwarded-Proto": {"https"}}
	if key.Text != "" {
		header.Set("Authorization", "Bearer "+key.Text)
	}
	return header
}

// statusError says whether the app's code may have run. The gem answers 200 to an ordinary exception. It lets
// Rails answer 500 to one that is no StandardError, such as a request timeout, and it gives 422 for an
// ArgumentError before or after the app's code.
func statusError(status int) error {
	err := fmt.Errorf("HTTP %d from rails.rpcURL", status)
	switch {
	case status == http.StatusInternalServerError || status == http.StatusUnprocessableEntity:
		return fmt.Errorf("%w: %w", ErrRaised, err)
	case status > http.StatusServiceUnavailable:
		// A proxy has stopped waiting, as with 504 and Cloudflare's 524.
		return fmt.Errorf("%w: %w", ErrUnanswered, err)
	}
	// That leaves refusals, and the 502 or 503 of a proxy that found no process alive to finish the call.
	return err
}

func (a *Answer) read(status int, body []byte) error {
	switch status {
	case http.StatusOK:
	case http.StatusUnauthorized:
		return errWrongKey
	case http.StatusForbidden:
		return errors.New("HTTP 403: the app's config.hosts must allow the host of rails.rpcURL")
	case http.StatusNotFound:
		return errors.New("HTTP 404: rails.rpcURL must be where the app mounts AnyCable's http_rpc")
	default:
		return statusError(status)
	}
	if err := json.Unmarshal(body, a); err != nil {
		return fmt.Errorf("the answer is not AnyCable's JSON: %w", err)
	}
	if channel, unknown := strings.CutPrefix(a.Error, "Channel not found: "); unknown {
		return fmt.Errorf("%w as %.200q", ErrUnknownChannel, channel)
	}
	if a.Status != statusSuccess && a.Status != statusRefused {
		return fmt.Errorf("%w: %.200s", ErrRaised, a.Error)
	}
	return nil
}
