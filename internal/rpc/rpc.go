// Package rpc speaks AnyCable's HTTP RPC, through which a Rails app runs its own connection and channels.
package rpc

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/config"
)

const (
	statusSuccess = 1
	statusRefused = 2
)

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

type env struct {
	URL        string            `json:"url"`
	Headers    map[string]string `json:"headers"`
	Connection State             `json:"cstate,omitempty"`
	Channel    State             `json:"istate,omitempty"`
}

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
		// Info is JSON.
		Info string `json:"info"`
	} `json:"presence"`
	Env env `json:"env"`
}

// Refused reports a deliberate no. A failure of the app is an error instead.
func (a *Answer) Refused() bool { return a.Status == statusRefused }

// Session is one connection as the app sees it. Its calls must not overlap.
type Session struct {
	// Identifiers is JSON, from Connect or from a token.
	Identifiers string

	client   *app.Client
	settings func() *config.Settings
	url, sid string
	env      env
}

// NewSession keeps what the app needs of the request that opened a connection.
func NewSession(client *app.Client, settings func() *config.Settings, rpcURL, sid string, request *http.Request) *Session {
	address := url.URL{Scheme: "http", Host: request.Host, Path: request.URL.Path, RawQuery: request.URL.RawQuery}
	if request.Header.Get("X-Forwarded-Proto") == "https" {
		address.Scheme = "https"
	}
	headers := map[string]string{}
	for _, name := range []string{"cookie", "authorization", "user-agent", "x-forwarded-for"} {
		if value := request.Header.Get(name); value != "" {
			headers[name] = value
		}
	}
	headers["REMOTE_ADDR"], _, _ = net.SplitHostPort(request.RemoteAddr)
	return &Session{client: client, settings: settings, url: rpcURL, sid: sid, env: env{URL: address.String(), Headers: headers}}
}

// Connect runs the app's connection check.
func (s *Session) Connect(ctx context.Context) (*Answer, error) {
	answer, err := s.call(ctx, "connect", map[string]any{"env": s.env})
	if err == nil {
		s.Identifiers = answer.Identifiers
	}
	return answer, err
}

// Command runs subscribe, unsubscribe or message on a channel, and updates that channel's state.
func (s *Session) Command(ctx context.Context, command, identifier, data string, state *State) (*Answer, error) {
	withChannel := s.env
	withChannel.Channel = *state
	answer, err := s.call(ctx, "command", map[string]any{
		"command": command, "identifier": identifier, "connection_identifiers": s.Identifiers, "data": data, "env": withChannel,
	})
	if err == nil {
		state.merge(answer.Env.Channel)
	}
	return answer, err
}

// Disconnect tells the app that the connection has gone, with the state of each subscription that it still had.
func (s *Session) Disconnect(ctx context.Context, channels map[string]State) error {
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
	_, err := s.call(ctx, "disconnect", map[string]any{"identifiers": s.Identifiers, "subscriptions": identifiers, "env": withChannels})
	return err
}

func (s *Session) call(ctx context.Context, method string, request any) (*Answer, error) {
	settings := s.settings()
	// A session outlives a change of address, and the removal of one.
	if settings.Rails != nil && settings.Rails.RPCURL != "" {
		s.url = settings.Rails.RPCURL
	}
	address, err := url.JoinPath(s.url, method)
	if err != nil {
		return nil, err
	}
	header := http.Header{"X-Anycable-Meta-Sid": {s.sid}, "X-Anycable-Meta-Protov": {"v1"}}
	if len(settings.RPCKeys) > 0 {
		header.Set("Authorization", "Bearer "+settings.RPCKeys[0].Text)
	}
	var answer Answer
	err = s.client.Post(ctx, app.Call{Name: method, URL: address, Header: header, Body: request, Read: answer.read})
	if err != nil {
		return nil, err
	}
	s.env.Connection.merge(answer.Env.Connection)
	return &answer, nil
}

func (a *Answer) read(status int, body []byte) error {
	if status != http.StatusOK {
		return fmt.Errorf("HTTP %d: check rails.rpcURL and %s", status, config.RPCKeyVar)
	}
	if err := json.Unmarshal(body, a); err != nil {
		return fmt.Errorf("the answer is not AnyCable's JSON: %w", err)
	}
	if a.Status != statusSuccess && a.Status != statusRefused {
		return fmt.Errorf("the app raised: %.200s", a.Error)
	}
	return nil
}
