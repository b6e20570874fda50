package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	maxMessageBytes = 4 << 10
	tokenInterval   = 50 * time.Millisecond
)

const passage = `Each of these words is a row, inserted into PostgreSQL with a number on it.
Every relay reads the same log, so every window sees them in the same order.
When a relay is replaced, its clients move to another one and ask for what came after the last word they saw.
The numbers tell this page if a word goes missing or comes twice.
Restart the relays and watch the replica change while the text carries on.`

type publisher struct{ db *pgxpool.Pool }

func (p publisher) publish(ctx context.Context, channel string, payload map[string]any) error {
	_, err := p.db.Exec(ctx, "select tidewire.publish($1, $2)", channel, payload)
	return err
}

func (p publisher) postMessage(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if err := p.publish(r.Context(), "demo/chat", map[string]any{"text": string(text)}); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// streamTokens publishes the passage word by word, over and over, as a language model would its answer.
func (p publisher) streamTokens(ctx context.Context) {
	words := strings.Fields(passage)
	n := 0
	for ticks := time.Tick(tokenInterval); ctx.Err() == nil; <-ticks {
		token := map[string]any{"n": n, "text": words[n%len(words)] + " "}
		if err := p.publish(ctx, "demo/tokens", token); err != nil {
			log.Print(err)
			continue
		}
		n++
	}
}
