package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const (
	crowdSize = 2000
	// realClients of the crowd are the npm packages, with their own retry timing.
	realClients = 80
	// The messages are dealt over the rooms, so that two cores can carry the cluster and the crowd.
	rooms           = 20
	messageInterval = 10 * time.Millisecond
)

// crowd is many resuming clients, half of each protocol, and a publisher of numbered messages for each room.
type crowd struct {
	pool    *pgxpool.Pool
	members []member
	// cables are the light Action Cable clients. Their retry is fixed, so their reconnects show the relay's pace.
	cables []*wire.Subscriber
	sent   [rooms]int
}

type member struct {
	kind      string
	room      int
	connected func() bool
	received  func() *ledger.Ledger
	// trouble is what a faultless resume never brings.
	trouble func() []string
}

func roomName(room int) string { return "room/" + strconv.Itoa(room) }

func gatherCrowd(a *app, url string) *crowd {
	GinkgoHelper()
	c := &crowd{pool: Must(pgxpool.New(context.Background(), a.DB.URL()+"&pool_max_conns="+strconv.Itoa(rooms)))}
	DeferCleanup(c.pool.Close)
	node := StartNode()
	for i := range realClients {
		c.addReal(node, []npm.Kind{npm.AnyCableExtended, npm.Transmit}[i/rooms%2], url, i%rooms)
	}

	// One by one, each would wait a poll for its confirmation.
	subscribers := make([]*wire.Subscriber, crowdSize-realClients)
	// The protocols alternate, since a drain takes the oldest connections first.
	isCable := func(i int) bool { return i/rooms%2 == 0 }
	var group errgroup.Group
	group.SetLimit(50)
	for i := range subscribers {
		room, book := i%rooms, new(ledger.Ledger)
		subscription := wire.Subscription{
			Protocol: wire.Transmit, URL: url, Channels: []string{roomName(room)},
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) },
		}
		if isCable(i) {
			subscription.Protocol, subscription.Channels = wire.Extended, []string{wire.Public(roomName(room))}
			subscription.RetryDelay = time.Second
		}
		group.Go(func() (err error) {
			subscribers[i], err = wire.Subscribe(soon(), subscription)
			return err
		})
		c.members = append(c.members, member{
			kind: string(subscription.Protocol), room: room,
			connected: func() bool { return subscribers[i].Connected() },
			received:  func() *ledger.Ledger { return book },
			trouble: func() []string {
				if err := subscribers[i].Err(); err != nil {
					return []string{err.Error()}
				}
				return subscribers[i].Notices()
			},
		})
	}
	Expect(group.Wait()).To(Succeed())
	DeferCleanup(func() {
		for _, subscriber := range subscribers {
			subscriber.Close()
		}
	})
	for i, subscriber := range subscribers {
		if isCable(i) {
			c.cables = append(c.cables, subscriber)
		}
	}
	return c
}

func (c *crowd) addReal(node *npm.Driver, kind npm.Kind, url string, room int) {
	GinkgoHelper()
	client, subscription := subscribe(node, kind, url, roomName(room))
	c.members = append(c.members, member{
		kind: "npm " + string(kind), room: room,
		connected: func() bool { return client.Connected() && subscription.Connected() },
		received: func() *ledger.Ledger {
			var book ledger.Ledger
			for _, message := range subscription.Messages() {
				book.RecordPayload([]byte(message))
			}
			return &book
		},
		trouble: func() []string {
			return slices.DeleteFunc(append(client.EventNames(), subscription.EventNames()...), func(name string) bool {
				return !slices.Contains([]string{"closed", "rejected", "history_not_found"}, name)
			})
		},
	})
}

// endure publishes all through a disruption, and expects every client to come out with every message.
func (c *crowd) endure(disruption func()) {
	GinkgoHelper()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	start, before := time.Now(), c.total()
	var publishers errgroup.Group
	for room := range rooms {
		publishers.Go(func() error { return c.publish(ctx, room, start.Add(time.Duration(room)*messageInterval)) })
	}

	disruption()
	Eventually(c.absent).Should(BeEmpty())
	stop()
	Expect(publishers.Wait()).To(Succeed())
	AddReportEntry("published", fmt.Sprintf("%d messages in %.1f s", c.total()-before, time.Since(start).Seconds()))

	Eventually(c.faults).Should(BeEmpty())
	Consistently(c.faults).Should(BeEmpty())
	// Relays may still be handing clients over.
	Eventually(c.absent).Should(BeEmpty())
}

// publish sends all that is due in one statement, so that a busy machine does not lower the rate.
func (c *crowd) publish(ctx context.Context, room int, due time.Time) error {
	for ctx.Err() == nil {
		time.Sleep(time.Until(due))
		first := c.sent[room] + 1
		for ; !due.After(time.Now()); due = due.Add(rooms * messageInterval) {
			c.sent[room]++
		}
		_, err := c.pool.Exec(context.Background(),
			`select tidewire.publish($1, format('{"n":%s}', n)::json) from generate_series($2::int, $3::int) n`,
			roomName(room), first, c.sent[room])
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *crowd) total() (messages int) {
	for _, sent := range c.sent {
		messages += sent
	}
	return messages
}

// absent counts the clients that are not connected, by kind. It ends the wait if one never will be.
func (c *crowd) absent() (map[string]int, error) {
	counts := map[string]int{}
	for _, m := range c.members {
		if trouble := m.trouble(); len(trouble) > 0 {
			return nil, StopTrying(fmt.Sprintf("a client (%s) reports %q", m.kind, trouble))
		}
		if !m.connected() {
			counts[m.kind]++
		}
	}
	return counts, nil
}

// faults counts the clients that lost, repeated or reordered a message, by kind and tally.
func (c *crowd) faults() map[string]int {
	counts := map[string]int{}
	for _, m := range c.members {
		if tally := m.received().Tally(c.sent[m.room]); tally != (ledger.Tally{}) {
			counts[fmt.Sprintf("%s %+v", m.kind, tally)]++
		}
	}
	return counts
}

// reconnectsSince has the time of each light Action Cable client's first reconnect after start.
func (c *crowd) reconnectsSince(start time.Time) (times []time.Time) {
	for _, cable := range c.cables {
		reconnects := cable.Reconnects()
		if i := slices.IndexFunc(reconnects, start.Before); i >= 0 {
			times = append(times, reconnects[i])
		}
	}
	return times
}
