package transmit

import (
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// restart has a stream closed, wherever it is, as soon as the database allows. The client never
// repeats a POST, but it sends its channels again when it reconnects.
func (s *Server) restart(address eventlog.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failedAt = time.Now()
	if s.restarting[address] || len(s.restarting) >= maxRestarts {
		return
	}
	s.restarting[address] = true
	go func() {
		entry := eventlog.Control{Kind: restartKind, Address: address}
		// The bus has room for maxRestarts entries, so this fails only when the relay stops.
		_ = s.commit(s.alive, time.Time{}, s.buses.restarts, entry)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.restarting, address)
	}()
}

// failedSince reports whether this relay has failed anyone's subscribe since a moment.
func (s *Server) failedSince(moment time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failedAt.After(moment)
}
