package transmit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/bus"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/pause"
)

const (
	maxBodyBytes = 8 << 10
	// maxNameBytes leaves room to sign the longest channel name.
	maxNameBytes = 2048
	// postTimeout bounds a POST's wait for the app and the database together.
	postTimeout = 15 * time.Second
	maxRestarts = 5000
)

// The client never repeats a POST, so the relay does its retrying for it.
var pauses = []time.Duration{200 * time.Millisecond, 600 * time.Millisecond, 1500 * time.Millisecond, 3 * time.Second}

// posted is what the client sends, and what the webhook is sent.
type posted struct {
	UID     string `json:"uid"`
	Channel string `json:"channel"`
}

func parsePost(body []byte) (post posted, err error) {
	if json.Unmarshal(body, &post) != nil {
		return post, errors.New(`the body must be JSON such as {"uid":"1f0e","channel":"chat/1"}`)
	}
	if post.Channel == "" || len(post.Channel) > maxNameBytes {
		return post, fmt.Errorf("channel must be a name of 1 to %d bytes, or a signed name of at most %d", log.MaxChannelBytes, maxNameBytes)
	}
	return post, validateUID(post.UID)
}

func readPost(response http.ResponseWriter, request *http.Request) (post posted, ok bool) {
	body, err := io.ReadAll(http.MaxBytesReader(response, request.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		refuse(response, http.StatusRequestEntityTooLarge, "bad_request", fmt.Sprintf("the body is larger than %d bytes", maxBodyBytes))
		return post, false
	}
	if post, err = parsePost(body); err != nil {
		refuse(response, http.StatusBadRequest, "bad_request", err.Error())
	}
	return post, err == nil
}

func (s *Server) subscribe(response http.ResponseWriter, request *http.Request) {
	received := time.Now()
	post, ok := readPost(response, request)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(request.Context(), postTimeout)
	defer cancel()
	address := log.ConnectionAddress(post.UID)

	granted, public, err := s.authorize(ctx, post, request.Header)
	if refusal, refused := errors.AsType[denial](err); refused {
		// Transmit's own status for a refusal.
		refuse(response, http.StatusBadRequest, "unauthorized", refusal.Error())
		return
	}
	if err == nil {
		lane := s.lanes.private
		if public {
			lane = s.lanes.public
		}
		err = s.commit(ctx, received, lane, subscribeEntry(address, granted))
	}
	if err != nil {
		s.restart(address)
	}
	answer(response, err)
}

func (s *Server) unsubscribe(response http.ResponseWriter, request *http.Request) {
	post, ok := readPost(response, request)
	if !ok {
		return
	}
	if !s.policy().MayHaveAdmitted(post.Channel) {
		// There is nothing to undo, so nothing is written.
		answer(response, nil)
		return
	}
	ctx, cancel := context.WithTimeout(request.Context(), postTimeout)
	defer cancel()
	answer(response, s.commit(ctx, time.Now(), s.lanes.unsubscribes, unsubscribeEntry(log.ConnectionAddress(post.UID), post.Channel)))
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

// commit puts an entry in the log, after every message that was committed before it was asked for.
// An entry that is written twice does no more than once.
func (s *Server) commit(ctx context.Context, asked time.Time, lane *bus.Lane, entry log.Control) error {
	if err := s.hub.Sync(ctx, asked); err != nil {
		return err
	}
	return retrying(ctx, func() error {
		_, err := lane.Do(ctx, entry)
		return err
	})
}

// retrying repeats a call that fails, unless it was refused for load.
func retrying(ctx context.Context, call func() error) error {
	err := call()
	for _, delay := range pauses {
		if err == nil || errors.Is(err, batch.ErrBusy) || !pause.For(ctx, delay) {
			break
		}
		err = call()
	}
	return err
}
