package wire

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
)

// Command is what an Action Cable client sends.
type Command struct {
	Command    string   `json:"command"`
	Identifier string   `json:"identifier,omitempty"`
	Data       any      `json:"data,omitempty"`
	History    *History `json:"history,omitempty"`
	Presence   any      `json:"presence,omitempty"`
}

// History asks for what came after a position or, for streams without one, after a Unix time.
type History struct {
	Since   int64               `json:"since,omitempty"`
	Streams map[string]Position `json:"streams"`
}

// Position is the extended protocol's cursor.
type Position struct {
	Epoch  string `json:"epoch"`
	Offset uint64 `json:"offset"`
}

// Frame is what an Action Cable server sends. A message has no Type.
type Frame struct {
	Type       string          `json:"type"`
	Identifier string          `json:"identifier"`
	Message    json.RawMessage `json:"message"`
	Reason     string          `json:"reason"`
	Reconnect  bool            `json:"reconnect"`
	SID        string          `json:"sid"`
	StreamID   string          `json:"stream_id"`
	Position
	// Raw is the frame as it was sent.
	Raw string `json:"-"`
}

// Cable is one Action Cable connection. It does not reconnect.
type Cable struct {
	*Socket
	// Frames has everything from the first welcome on, but for pings, pongs and the welcomes that renew a sid.
	// It is closed when the connection ends.
	Frames <-chan Frame

	pings, pongs atomic.Int64
	sid          atomic.Pointer[string]
	reading
}

// DialCable connects and starts reading. The context bounds only the handshake.
func DialCable(ctx context.Context, url string, options Options) (*Cable, error) {
	socket, err := DialSocket(ctx, url, options)
	if err != nil {
		return nil, err
	}
	c := &Cable{Socket: socket}
	c.Frames = pump(&c.reading, socket, c.next)
	return c, nil
}

func (c *Cable) next() (Frame, error) {
	for {
		data, err := c.Next()
		if err != nil {
			return Frame{}, err
		}
		frame := Frame{Raw: string(data)}
		if err := json.Unmarshal(data, &frame); err != nil {
			return Frame{}, fmt.Errorf("frame %.200q: %w", data, err)
		}
		switch {
		case frame.Type == "welcome" && c.sid.Swap(&frame.SID) != nil:
		case frame.Type == "ping":
			c.pings.Add(1)
		case frame.Type == "pong":
			c.pongs.Add(1)
		default:
			return frame, nil
		}
	}
}

// SID is that of the last welcome.
func (c *Cable) SID() string { return *c.sid.Load() }

// Pings counts the pings so far.
func (c *Cable) Pings() int { return int(c.pings.Load()) }

// Pongs counts the answers to ping commands, and the pongs that take a ping's place while the client is behind.
func (c *Cable) Pongs() int { return int(c.pongs.Load()) }

// Close drops the connection, with no close frame.
func (c *Cable) Close() { c.stop() }
