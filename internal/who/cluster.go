package who

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	questionKind, answerKind = "question", "answer"
	// These pace a relay's buses. Each 256 bytes count as another entry.
	questionsPerSecond, answersPerSecond = 200, 10_000
	// listedBytes bounds the subscribers in one relay's answer.
	listedBytes = 256 << 10
	// answerWithin is how long relays have to answer, beside the time for their polls.
	answerWithin, longestWait = 5 * time.Second, 30 * time.Second
)

var questionAddress = eventlog.RoomAddress("$$tidewire/questions")

// question is put to every relay. Without a channel, it asks only for the count of connections.
type question struct {
	ReplyTo eventlog.Address `json:"replyTo"`
	Channel string           `json:"channel,omitempty"`
	// ID and User narrow the subscribers down. End has their subscriptions ended.
	ID   string `json:"id,omitempty"`
	User string `json:"user,omitempty"`
	End  bool   `json:"end,omitempty"`
}

// answer is one relay's.
type answer struct {
	Replica     string       `json:"replica"`
	StartedAt   time.Time    `json:"startedAt"`
	Connections int          `json:"connections"`
	Subscribers []subscriber `json:"subscribers"`
	// Unlisted counts the subscribers for whom there was no room.
	Unlisted int `json:"unlisted"`
}

// subscriber is a client, however many subscriptions it has to the channel.
type subscriber struct {
	ID       string `json:"id"`
	Transmit bool   `json:"transmit,omitempty"`
	// User is Rails' identifier of the connection.
	User string `json:"user,omitempty"`
}

// cluster asks all relays, and answers for this one.
type cluster struct {
	Parts
	questions, answers *eventlog.Bus
	roster             eventlog.Batcher[struct{}, []status.Relay]
}

func newCluster(parts Parts) *cluster {
	c := &cluster{Parts: parts, questions: eventlog.NewBus(parts.Store, questionsPerSecond), answers: eventlog.NewBus(parts.Store, answersPerSecond)}
	// Each question needs a fresh list, or it would not wait for a relay that has just started.
	c.roster = eventlog.Batcher[struct{}, []status.Relay]{
		Batch: 4 * questionsPerSecond, Queue: 4 * questionsPerSecond, Timeout: eventlog.CallTimeout,
		Run: func(ctx context.Context, askers []struct{}) ([][]status.Relay, error) {
			observed, err := c.Observe(ctx, eventlog.PresenceGrace)
			return slices.Repeat([][]status.Relay{observed.Relays}, len(askers)), err
		},
	}
	c.Hub.Do(func(t *hub.Turn) { t.Listen(nil, questionAddress, c.answer) })
	return c
}

// ask returns the answers that came in time, and the relays from which none did.
func (c *cluster) ask(ctx context.Context, asked question) (answers []answer, missing []status.Relay, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(answerWithin+2*c.Policy().Tuning.PollingInterval.Duration, longestWait))
	defer cancel()
	relays, err := c.roster.Do(ctx, struct{}{})
	if err != nil {
		return nil, nil, err
	}
	// This relay may not have described itself yet.
	missing = append(slices.DeleteFunc(slices.Clone(relays), func(r status.Relay) bool {
		return r.Stopped || r.Replica == c.Self.Replica && r.StartedAt.Equal(c.Self.StartedAt)
	}), c.Self)

	_, _ = rand.Read(asked.ReplyTo[:]) // It never fails.
	heard := newQueue[[]byte]()
	var listener *hub.Listener
	c.Hub.Do(func(t *hub.Turn) {
		listener = t.Listen(nil, asked.ReplyTo, func(_ *hub.Turn, entry eventlog.Control) { heard.add(entry.Body) })
	})
	defer c.Hub.Do(func(t *hub.Turn) { t.Unlisten(listener) })
	if _, err := c.questions.Do(ctx, control(questionKind, questionAddress, asked)); err != nil {
		return nil, nil, err
	}

	for len(missing) > 0 && ctx.Err() == nil {
		for _, body := range heard.take(ctx) {
			var given answer
			if json.Unmarshal(body, &given) == nil {
				answers = append(answers, given)
				missing = slices.DeleteFunc(missing, func(r status.Relay) bool { return r.Replica == given.Replica && r.StartedAt.Equal(given.StartedAt) })
			}
		}
	}
	return answers, missing, nil
}

func control(kind string, address eventlog.Address, body any) eventlog.Control {
	encoded, _ := json.Marshal(body) // Questions and answers always encode.
	return eventlog.Control{Kind: kind, Address: address, Body: encoded}
}

// answer looks at the hub in the question's turn, so that all relays answer for the same place in the log.
func (c *cluster) answer(t *hub.Turn, entry eventlog.Control) {
	var asked question
	if entry.Kind != questionKind || json.Unmarshal(entry.Body, &asked) != nil {
		return
	}
	given, found := answer{Replica: c.Self.Replica, StartedAt: c.Self.StartedAt, Connections: t.Connections()}, asked.apply(t)
	go func() {
		given.list(found)
		ctx, cancel := context.WithTimeout(context.Background(), answerWithin)
		defer cancel()
		_, _ = c.answers.Do(ctx, control(answerKind, asked.ReplyTo, given)) // The asker will find this relay missing.
	}()
}

// apply finds the subscriptions that a question is about, and ends them if it says so.
func (q question) apply(t *hub.Turn) (found []subscriber) {
	for _, subscription := range t.Subscriptions(q.Channel) {
		client := subscriberOn(subscription.Conn())
		if q.ID != "" && q.ID != client.ID || q.User != "" && q.User != client.User {
			continue
		}
		if found = append(found, client); q.End {
			t.End(subscription)
		}
	}
	return found
}

func subscriberOn(conn *hub.Conn) subscriber {
	if uid := conn.UID(); uid != "" {
		return subscriber{ID: uid, Transmit: true}
	}
	address := conn.Address()
	_, user, _ := strings.Cut(conn.SilentChannel(), "action_cable/")
	return subscriber{ID: hex.EncodeToString(address[:]), User: user}
}

func (a *answer) list(found []subscriber) {
	room := listedBytes
	for _, client := range distinct(found) {
		encoded, _ := json.Marshal(client) // Strings always encode.
		if room -= len(encoded) + 1; room < 0 {
			a.Unlisted++
		} else {
			a.Subscribers = append(a.Subscribers, client)
		}
	}
}

func distinct(subscribers []subscriber) []subscriber {
	slices.SortFunc(subscribers, func(a, b subscriber) int { return cmp.Compare(a.ID, b.ID) })
	return slices.Compact(subscribers)
}
