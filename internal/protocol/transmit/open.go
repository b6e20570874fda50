package transmit

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

const (
	openTimeout = 10 * time.Second
	// maxStreamsPerUID bounds the work that one POST can cause. A client has one, and for a while the one before it.
	maxStreamsPerUID = 8
)

func (s *Server) open(response http.ResponseWriter, request *http.Request) {
	received, uid := time.Now(), request.URL.Query().Get("uid")
	if err := validateUID(uid); err != nil {
		refuse(response, http.StatusBadRequest, metrics.RefusedBadRequest, err.Error())
		return
	}
	header := response.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no")
	header.Set("Connection", "close")
	header.Set(replicaHeader, s.replica)

	lastID := request.Header.Get("Last-Event-ID")
	if !s.admits(request, received) {
		s.shed(response, lastID)
		return
	}
	peer, input, err := socket.Hijack(response)
	if err != nil {
		return
	}
	// The body ends with the connection, which saves framing each event.
	greeting := bytes.NewBufferString("HTTP/1.1 200 OK\r\n")
	_ = header.Write(greeting)
	greeting.WriteString("\r\n:ok\n\n" + retry(time.Second, 3*time.Second))

	address, opened := eventlog.ConnectionAddress(uid), &stream{server: s, asOf: received}
	id, resumes := parseEventID(lastID, s.hub.Sealer())
	s.hub.Do(func(t *hub.Turn) {
		if others := t.Listening(address); len(others) >= maxStreamsPerUID {
			others[0].Close(startAgain)
		}
		opened.conn = t.Connect(peer, address, opened)
		t.Listen(opened.conn, address, opened.obey)
		t.Send(opened.conn, &socket.Frame{Head: greeting.Bytes()})
		switch {
		case resumes:
			opened.startResuming(id)
		case lastID != "":
			opened.reportGap(t, nil, historyLost)
		default:
			opened.mark(t)
		}
	})
	go opened.awaitHangUp(peer, input)
	if resumes {
		opened.recall(id.latest)
	}
}

func (s *Server) admits(request *http.Request, received time.Time) bool {
	if request.Method == http.MethodHead || s.hub.Refusal() != nil {
		return false
	}
	// Once past what was committed, the stream cannot take over a change meant for an earlier one with its uid.
	ctx, cancel := context.WithTimeout(request.Context(), openTimeout)
	defer cancel()
	err := s.hub.Sync(ctx, received)
	if err != nil {
		metrics.RefusedUnavailable.Inc()
	}
	return err == nil
}

// shed turns a client away with a 200, since any other status ends its reconnecting for good.
func (s *Server) shed(response http.ResponseWriter, lastID string) {
	_, _ = response.Write([]byte(retry(time.Second, 5*time.Second)))
	// The client takes this for an open stream and subscribes; with an id, those subscribes can be recalled.
	if lastID == "" {
		ping := pingForm.Encode(&eventlog.Message{Cursor: s.hub.Cursor(), Payload: emptyObject})
		_, _ = fmt.Fprintf(response, "%s%s%s%s\n\n", ping.Head, ping.Body, ping.Tail, idSuffix(nil, nil, 0, nil, time.Now(), 0))
	}
}

// retry is jittered, so that clients cut off together do not return together.
func retry(shortest, longest time.Duration) string {
	return fmt.Sprintf("retry: %d\n\n", (shortest + rand.N(longest-shortest)).Milliseconds())
}

// awaitHangUp is all that an idle stream runs. A client has nothing to say on it.
func (s *stream) awaitHangUp(peer socket.Conn, input socket.Input) {
	_ = input.Await()
	_ = peer.Close()
	s.conn.Release()
}
