package transmit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

const (
	maxBodyBytes = 8 << 10
	// maxNameBytes leaves room to sign the longest channel name.
	maxNameBytes = 2048
	// postTimeout bounds a POST's wait for the app and the database together.
	postTimeout = 15 * time.Second
	maxRestarts = 5000
)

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
		return post, fmt.Errorf("channel must be a name of 1 to %d bytes, or a signed name of at most %d", eventlog.MaxChannelBytes, maxNameBytes)
	}
	return post, validateUID(post.UID)
}

func readPost(response http.ResponseWriter, request *http.Request) (post posted, ok bool) {
	body, err := io.ReadAll(http.MaxBytesReader(response, request.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		sse.Refuse(response, http.StatusRequestEntityTooLarge, metrics.RefusedBadRequest, fmt.Sprintf("the body is larger than %d bytes", maxBodyBytes))
		return post, false
	}
	if post, err = parsePost(body); err != nil {
		sse.Refuse(response, http.StatusBadRequest, metrics.RefusedBadRequest, err.Error())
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
	address := eventlog.ConnectionAddress(post.UID)

	granted, public, err := s.authorize(ctx, post, response, request)
	if refusal, refused := errors.AsType[denial](err); refused {
		// Transmit's own status for a refusal.
		sse.Refuse(response, http.StatusBadRequest, metrics.RefusedUnauthorized, refusal.Error())
		return
	}
	if err == nil {
		bus := s.buses.private
		if public {
			bus = s.buses.public
		}
		err = s.commit(ctx, received, bus, subscribeEntry(address, granted))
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
	answer(response, s.commit(ctx, time.Now(), s.buses.unsubscribes, unsubscribeEntry(eventlog.ConnectionAddress(post.UID), post.Channel)))
}

func answer(response http.ResponseWriter, err error) {
	switch {
	case err == nil:
		response.WriteHeader(http.StatusNoContent)
	case errors.Is(err, eventlog.ErrBusy):
		sse.Refuse(response, http.StatusTooManyRequests, metrics.RefusedOverloaded, err.Error())
	default:
		sse.Refuse(response, http.StatusServiceUnavailable, metrics.RefusedUnavailable, "the app or the database does not answer")
	}
}

// commit puts an entry in the log, after every message that was committed before it was asked for.
// The client never repeats a POST, so this retries for it. An entry that is written twice has its effect once.
func (s *Server) commit(ctx context.Context, asked time.Time, bus *eventlog.Bus, entry eventlog.Control) error {
	if err := s.hub.Sync(ctx, asked); err != nil {
		return err
	}
	return eventlog.Retry(ctx, func() error {
		_, err := bus.Do(ctx, entry)
		return err
	})
}
