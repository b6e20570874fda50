package systems

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/postgres"
)

const mostPublishers = 64

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2000}}

// HangUp closes the connections that HTTP requests have left open, so that they do not count as a server's memory.
func HangUp() { client.CloseIdleConnections() }

func post(ctx context.Context, url string, header http.Header, body any) error {
	_, err := call(ctx, http.MethodPost, url, header, encode(body))
	return err
}

// Ask gets one of the first relay's routes for the app.
func (s *Server) Ask(ctx context.Context, path string) ([]byte, error) {
	return call(ctx, http.MethodGet, s.Relays[0].URL+path, http.Header{"Authorization": {"Bearer " + publishKey}}, nil)
}

func call(ctx context.Context, method, url string, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	// Centrifugo reports errors with a 200.
	if response.StatusCode >= http.StatusMultipleChoices || bytes.Contains(answer, []byte(`"error"`)) {
		return nil, fmt.Errorf("%s %s: %s: %.300s", method, url, response.Status, answer)
	}
	return answer, err
}

func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// publishBySQL makes statement the server's usual way to publish.
func (s *Server) publishBySQL(ctx context.Context, db postgres.Database, statement string) (err error) {
	if s.Pool, err = pgxpool.New(ctx, fmt.Sprint(db.URL(), "&pool_max_conns=", mostPublishers)); err != nil {
		return err
	}
	s.closers = append(s.closers, func() error {
		s.Pool.Close()
		return nil
	})
	s.Statement = statement
	s.Publish = func(ctx context.Context, messages []load.Message) error {
		var batch pgx.Batch
		for _, message := range messages {
			batch.Queue(statement, message.Channel, message.Payload)
		}
		return s.Pool.SendBatch(ctx, &batch).Close()
	}
	return s.Pool.Ping(ctx)
}

// PlainInsert is Solid Cable's table with no relay: the most that publishing by SQL can reach.
type PlainInsert struct{}

func (PlainInsert) Name() string        { return "plain-insert" }
func (PlainInsert) Available(*Lab) bool { return true }

func (PlainInsert) start(ctx context.Context, lab *Lab, s *Server) error {
	db, err := s.createDatabase(ctx, lab)
	if err != nil {
		return err
	}
	if err := db.Exec(ctx, postgres.SolidCable4); err != nil {
		return err
	}
	return s.publishBySQL(ctx, db, `INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at)
		VALUES (convert_to($1, 'UTF8'), convert_to($2, 'UTF8'), hashtextextended($1, 0), now())`)
}
