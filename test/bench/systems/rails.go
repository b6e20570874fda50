package systems

import (
	"context"
	"fmt"
	"os/exec"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	"github.com/tidewire/tidewire/test/support/wire"
)

// Rails is a real Action Cable server on one Puma process, which also makes every broadcast.
// Alone, it hands broadcasts to its subscribers in memory, and so pays nothing for Solid Cable's polling.
type Rails struct {
	// Relay puts a relay in front of it, with rails.cableURL. Puma is then the first process, and the relay the second.
	Relay bool
}

func (r Rails) Name() string {
	if r.Relay {
		return "rails+tidewire"
	}
	return "rails"
}

func (Rails) Available(*Lab) bool {
	_, err := exec.LookPath("puma")
	return err == nil
}

func (r Rails) start(ctx context.Context, lab *Lab, s *Server) error {
	options := railsapp.PumaOptions{WithoutInitializer: !r.Relay}
	if r.Relay {
		options.Insert = func(channel, payload string) error {
			_, err := postgres.Insert(ctx, s.Pool, channel, payload)
			return err
		}
	}
	puma, err := railsapp.StartPuma(ctx, options)
	if err != nil {
		return err
	}
	s.Processes, s.closers = append(s.Processes, puma.Process), append(s.closers, func() error {
		puma.Kill()
		return nil
	})
	addr := puma.Addr
	if r.Relay {
		if addr, err = s.serveBefore(ctx, lab, puma); err != nil {
			return err
		}
	}
	s.WebSocket = func(member int, channel string) load.Handshake {
		handshake := Cable(addr, Plain, wire.Command{Command: "subscribe", Identifier: wire.Identifier(AppChannel, "room", channel)})
		handshake.Steps[0].Send = load.Upgrade(addr, "/cable", "Sec-WebSocket-Protocol: "+Plain, "Origin: http://"+addr, fmt.Sprint("Cookie: user=", member))
		return handshake
	}
	s.Publish = func(_ context.Context, messages []load.Message) error {
		for _, message := range messages {
			if err := puma.Broadcast("room:"+message.Channel, message.Payload); err != nil {
				return err
			}
		}
		return nil
	}
	return nil
}

// serveBefore starts a relay in front of puma, and returns its address.
func (s *Server) serveBefore(ctx context.Context, lab *Lab, puma *railsapp.Puma) (addr string, err error) {
	db, err := s.createDatabase(ctx, lab)
	if err != nil {
		return "", err
	}
	options := relay.Options{DatabaseURL: db.URL(), Profiling: lab.Profiling}
	if err := lab.Relay.Migrate(ctx, options); err != nil {
		return "", err
	}
	if err := s.publishBySQL(ctx, db, ""); err != nil {
		return "", err
	}
	options.Config = "rails: {cableURL: 'ws://" + puma.Addr + "/cable'}"
	r, err := lab.Relay.Serve(ctx, options)
	if err != nil {
		return "", err
	}
	s.Relays, s.Processes, s.closers = append(s.Relays, r), append(s.Processes, r.Process), append(s.closers, r.Close)
	return r.Addr, r.WaitReady(ctx)
}
