package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

const pageBytes = 1 << 20

type line struct {
	Position int64           `json:"position"`
	Channel  string          `json:"channel"`
	Payload  json.RawMessage `json:"payload"`
}

type printer struct {
	store    hub.LiveStore
	settings config.Config
	channels []string
	out      *json.Encoder
	notes    io.Writer
	own      eventlog.Cursor
}

// Tail writes each new message on the channels, or on all if none is given, until something fails.
func Tail(ctx context.Context, from hub.LiveStore, settings config.Config, channels []string, out, notes io.Writer) error {
	p := &printer{store: from, settings: settings, channels: channels, out: json.NewEncoder(out), notes: notes}
	p.out.SetEscapeHTML(false)
	err := from.Check(ctx)
	if err == nil {
		err = p.start(ctx)
	}
	for err == nil {
		err = p.follow(ctx)
	}
	if errors.Is(err, eventlog.ErrNotInLog) {
		return errors.New("messages may have been missed: the log was restored, restarted or trimmed past this point")
	}
	return err
}

func (p *printer) poll(ctx context.Context) (eventlog.Page, error) {
	return p.store.Poll(ctx, eventlog.Poll{Own: p.own, Thorough: true, LateCommitWindow: p.settings.Tuning.LateCommitWindow.Duration})
}

// start moves past all that has been committed, of which much may not be in the log yet if no relay runs.
func (p *printer) start(ctx context.Context) error {
	for behind := true; behind; {
		found, err := p.poll(ctx)
		if behind = found.More || err != nil; err == nil || errors.Is(err, eventlog.ErrNotInLog) {
			p.own, _, err = p.store.Head(ctx)
		}
		if err != nil {
			return err
		}
	}
	_, _ = fmt.Fprintf(p.notes, "following from position %d\n", p.own.Position)
	return nil
}

func (p *printer) follow(ctx context.Context) error {
	found, err := p.poll(ctx)
	entries := found.Entries
	if err == nil && len(entries) == 0 {
		time.Sleep(p.settings.Tuning.PollingInterval.Duration)
	}
	var page []eventlog.Entry
	bytes := 0
	for i, entry := range entries {
		if p.wants(entry) {
			page, bytes = append(page, entry), bytes+entry.Size
		}
		if err == nil && (bytes >= pageBytes || i == len(entries)-1) {
			err = p.print(ctx, page)
			p.own, page, bytes = entry.Cursor, nil, 0
		}
	}
	return err
}

func (p *printer) wants(entry eventlog.Entry) bool {
	return entry.MessageID != 0 && (len(p.channels) == 0 ||
		slices.ContainsFunc(p.channels, func(name string) bool { return eventlog.ChannelHash(name) == entry.ChannelHash }))
}

func (p *printer) print(ctx context.Context, page []eventlog.Entry) error {
	messages, err := p.store.Load(ctx, p.own, page, p.settings.Limits.PayloadBytes)
	if err != nil {
		return err
	}
	for _, message := range messages {
		if len(p.channels) > 0 && message.Fault != eventlog.Deleted && !slices.Contains(p.channels, message.Channel) {
			continue
		}
		if message.Fault != "" {
			_, _ = fmt.Fprintf(p.notes, "row %d cannot be delivered: %s\n", message.ID, message.Fault)
		} else if err := p.out.Encode(line{message.Position, message.Channel, message.Payload}); err != nil {
			return err
		}
	}
	return nil
}
