package npm

import (
	"context"

	"github.com/tidewire/tidewire/test/support/node"
)

// Crowd is many stock clients that resume with the relays' scripts. Each takes numbers from one public channel.
type Crowd struct{ script *node.Script }

// Member is what one client has seen.
type Member struct {
	Numbers []int
	// LongestPauseMs is the longest time between two messages.
	LongestPauseMs float64
}

// Progress is how far the slowest members have come.
type Progress struct {
	// Subscribes counts confirmations, of which each reconnect brings another. Last is the number received last.
	Subscribes, Last int
}

// StartCrowd runs a Node process with no members yet.
func StartCrowd() (*Crowd, error) {
	script, err := node.Start("crowd.js", nil)
	return &Crowd{script}, err
}

// Join adds members of the kind ActionCable or Transmit, and does not wait for them. url is http://host:port.
func (c *Crowd) Join(ctx context.Context, kind Kind, url, channel string, count int) error {
	return c.script.Call(ctx, "join", node.Args{"kind": kind, "url": url, "channel": channel, "count": count}, nil)
}

// Least is cheap enough to poll.
func (c *Crowd) Least(ctx context.Context) (least Progress, err error) {
	err = c.script.Call(ctx, "least", nil, &least)
	return least, err
}

// Members are in the order in which they joined.
func (c *Crowd) Members(ctx context.Context) (members []Member, err error) {
	err = c.script.Call(ctx, "members", nil, &members)
	return members, err
}

// Close ends every member. It fails if one of them had thrown an uncaught exception.
func (c *Crowd) Close() error { return c.script.Close() }
