package transmit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/log"
)

// The kinds of control entry that are addressed to a stream.
const (
	subscribeKind   = "subscribe"
	unsubscribeKind = "unsubscribe"
	restartKind     = "restart"
)

const (
	maxBodyBytes = 8 << 10
	// changeTimeout bounds a POST's wait for the app and the database together.
	changeTimeout = 15 * time.Second
	maxNameBytes  = 2048
)

var webhookBackoff = []time.Duration{0, 200 * time.Millisecond, 800 * time.Millisecond}

// change is the body of a subscribe or unsubscribe entry.
type change struct {
	// Name is what the client calls the channel: its name, or its signed name.
	Name    string `json:"name"`
	Channel string `json:"channel,omitempty"`
}

// posted is what the client sends, and what the webhook is sent.
type posted struct {
	UID     string `json:"uid"`
	Channel string `json:"channel"`
}

func readPost(response http.ResponseWriter, request *http.Request) (post posted, ok bool) {
	err := json.NewDecoder(http.MaxBytesReader(response, request.Body, maxBodyBytes)).Decode(&post)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		refuse(response, http.StatusRequestEntityTooLarge, "bad_request", fmt.Sprintf("the body is larger than %d bytes", maxBodyBytes))
		return post, false
	}
	if err != nil || post.Channel == "" || len(post.Channel) > maxNameBytes {
		refuse(response, http.StatusBadRequest, "bad_request", `the body must be JSON such as {"uid":"1f0e","channel":"chat/1"}, with a channel of at most 1024 bytes`)
		return post, false
	}
	return post, requireUID(response, post.UID)
}

func (s *Server) subscribe(response http.ResponseWriter, request *http.Request) {
	received := time.Now()
	post, ok := readPost(response, request)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(request.Context(), changeTimeout)
	defer cancel()
	address := log.ConnectionAddress(post.UID)

	channel, err := s.authorize(ctx, post, request.Header)
	if err == nil && channel == "" {
		// Transmit's own status for a refusal.
		refuse(response, http.StatusBadRequest, "unauthorized", "this channel is not open to you")
		return
	}
	if err == nil {
		err = s.commit(ctx, received, subscribeKind, address, change{Name: post.Channel, Channel: channel})
	}
	if err != nil {
		s.restart(address)
	}
	answer(response, err)
}

func (s *Server) unsubscribe(response http.ResponseWriter, request *http.Request) {
	if post, ok := readPost(response, request); ok {
		ctx, cancel := context.WithTimeout(request.Context(), changeTimeout)
		defer cancel()
		answer(response, s.commit(ctx, time.Now(), unsubscribeKind, log.ConnectionAddress(post.UID), change{Name: post.Channel}))
	}
}

func answer(response http.ResponseWriter, err error) {
	switch {
	case err == nil:
		response.WriteHeader(http.StatusNoContent)
	case errors.Is(err, batch.ErrBusy):
		refuse(response, http.StatusTooManyRequests, "overloaded", err.Error())
	default:
		refuse(response, http.StatusServiceUnavailable, "unavailable", "the app or the database does not answer")
	}
}

// commit puts a change in the log, after every message that was committed before it was asked for.
func (s *Server) commit(ctx context.Context, asked time.Time, kind string, address log.Address, body change) error {
	if err := s.hub.Sync(ctx, asked); err != nil {
		return err
	}
	encoded, _ := json.Marshal(body) // Strings always encode.
	_, err := s.changes.Do(ctx, log.Control{Kind: kind, Address: address, Body: encoded})
	return err
}

// restart has a stream closed, wherever it is, as soon as the database allows. The client never
// repeats a POST, but it sends them all again when it reconnects.
func (s *Server) restart(address log.Address) {
	select {
	case s.restarts <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-s.restarts }()
		for s.commit(s.alive, time.Time{}, restartKind, address, change{}) != nil && s.alive.Err() == nil {
			time.Sleep(time.Second)
		}
	}()
}

// authorize returns the channel that a request may read, or "" if it may not.
func (s *Server) authorize(ctx context.Context, post posted, from http.Header) (channel string, err error) {
	policy := s.policy()
	channel, signed := policy.Verify(post.Channel)
	if !signed {
		channel = post.Channel
	}
	switch {
	case log.ValidateChannel(channel) != nil || auth.IsInternal(channel):
		return "", nil
	case signed || policy.IsPublic(channel):
		return channel, nil
	case policy.Auth.Webhook == nil:
		return "", nil
	}

	header := http.Header{}
	for _, name := range []string{"Cookie", "Authorization", "X-Xsrf-Token"} {
		if values := from[name]; values != nil {
			header[name] = values
		}
	}
	call := app.Call{Name: "webhook", URL: policy.Auth.Webhook.URL, Header: header, Body: post, Read: func(status int, _ []byte) error {
		if status >= http.StatusInternalServerError {
			return fmt.Errorf("HTTP %d", status)
		}
		// A redirect is an app's usual way to ask for a login.
		if status >= http.StatusMultipleChoices {
			channel = ""
		}
		return nil
	}}
	for _, pause := range webhookBackoff {
		time.Sleep(pause)
		if err = s.app.Post(ctx, call); err == nil || ctx.Err() != nil {
			break
		}
	}
	return channel, err
}
