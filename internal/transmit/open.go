package transmit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/outbox"
)

const (
	openTimeout     = 10 * time.Second
	recalledChanges = 64
)

func (s *Server) open(response http.ResponseWriter, request *http.Request) {
	received, uid := time.Now(), request.URL.Query().Get("uid")
	if !requireUID(response, uid) {
		return
	}
	header := response.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no")
	header.Set("Connection", "close")
	header.Set(replicaHeader, s.replica)

	address, lastID := log.ConnectionAddress(uid), request.Header.Get("Last-Event-ID")
	id, readable := parseEventID(lastID)
	if s.hub.Refusal() != "" || request.Method == http.MethodHead {
		s.shed(response, lastID)
		return
	}
	// Once past what was committed, the stream cannot take over a change meant for an earlier one with its uid.
	ctx, cancel := context.WithTimeout(request.Context(), openTimeout)
	defer cancel()
	err := s.hub.Sync(ctx, received)
	if err == nil && readable {
		err = s.recall(ctx, address, id)
	}
	if err != nil {
		metrics.Refusals.WithLabelValues(string(hub.Unavailable)).Inc()
		s.shed(response, lastID)
		return
	}

	socket, _, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return
	}
	// The body ends with the connection, which saves framing each event.
	greeting := bytes.NewBufferString("HTTP/1.1 200 OK\r\n")
	_ = header.Write(greeting)
	greeting.WriteString("\r\n:ok\n\n" + retry(time.Second, 3*time.Second))

	opened := &stream{server: s, awaited: id.cursors, prompted: id.prompted, awaitedSince: received}
	s.hub.Do(func(t *hub.Turn) {
		opened.conn = t.Connect(socket.(*net.TCPConn), address, opened)
		t.Listen(opened.conn, address, opened.apply)
		t.Send(opened.conn, &outbox.Frame{Head: greeting.Bytes()})
		if lastID != "" && !readable {
			opened.reportGap(t, nil, historyLost)
		} else {
			opened.mark(t)
		}
	})
	go opened.awaitHangUp(socket)
}

// recall adds the changes that were acknowledged too late for the last stream to put in an id.
func (s *Server) recall(ctx context.Context, address log.Address, id eventID) error {
	controls, err := s.recalls.Do(ctx, log.Recall{Address: address, After: id.latest})
	for _, control := range controls {
		var body change
		if json.Unmarshal(control.Body, &body) != nil {
			continue
		}
		switch _, known := id.cursors[tagOf(body.Name)]; {
		case control.Kind == unsubscribeKind:
			delete(id.cursors, tagOf(body.Name))
		case control.Kind == subscribeKind && !known && len(id.cursors) < maxChannels:
			id.cursors[tagOf(body.Name)] = control.Anchor
		}
	}
	return err
}

// shed turns a client away with a 200, since any other status ends its reconnecting for good.
func (s *Server) shed(response http.ResponseWriter, lastID string) {
	_, _ = response.Write([]byte(retry(time.Second, 5*time.Second)))
	// The client takes this for an open stream and subscribes; with an id, those subscribes can be recalled.
	if cursor := s.hub.Cursor(); lastID == "" && cursor.Position > 0 {
		ping := pingForm.Encode(&log.Message{Cursor: cursor, Payload: emptyObject})
		_, _ = fmt.Fprintf(response, "%s%s%s~\n\n", ping.Head, ping.Body, ping.Tail)
	}
}

// retry is jittered, so that clients cut off together do not return together.
func retry(shortest, longest time.Duration) string {
	return fmt.Sprintf("retry: %d\n\n", (shortest + rand.N(longest-shortest)).Milliseconds())
}

// awaitHangUp is all that an idle stream runs. A client has nothing to say on it.
func (s *stream) awaitHangUp(socket net.Conn) {
	_, _ = socket.Read(make([]byte, 1))
	_ = socket.Close()
	s.conn.Release()
}
