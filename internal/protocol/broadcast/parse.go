package broadcast

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
)

const (
	maxMessages = 10_000
	example     = `{"stream":"chat","data":"{\"text\":\"hi\"}"}`
)

// item is a message or a command.
type item struct {
	Stream string `json:"stream"`
	// Data is JSON text, in a string.
	Data *string `json:"data"`
	Meta struct {
		ExcludeSocket  string `json:"exclude_socket"`
		IdempotencyKey string `json:"idempotency_key"`
	} `json:"meta"`

	Command string `json:"command"`
	Payload struct {
		Identifier string `json:"identifier"`
		Reconnect  bool   `json:"reconnect"`
	} `json:"payload"`
}

// parse reads one item or an array of them. One bad item refuses them all.
func parse(body []byte, policy *auth.Policy) (publications []eventlog.Publication, err error) {
	if !utf8.Valid(body) {
		return nil, errors.New("the body is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	var items []item
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		// One at a time, since a body of empty objects would take a hundred times its size.
		for _, err = decoder.Token(); err == nil && decoder.More() && len(items) <= maxMessages; {
			items = append(items, item{})
			err = decoder.Decode(&items[len(items)-1])
		}
		if len(items) > maxMessages {
			return nil, fmt.Errorf("a request takes at most %d messages", maxMessages)
		}
		if err == nil && !json.Valid(body) {
			err = errors.New("the array is malformed")
		}
	} else {
		items = make([]item, 1)
		err = json.Unmarshal(body, &items[0])
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return nil, fmt.Errorf("message %d: %s cannot be a JSON %s; a message is such as %s", len(items), mismatch.Field, mismatch.Value, example)
	}
	if err != nil {
		return nil, fmt.Errorf("the body must be JSON such as %s, or an array of those: %w", example, err)
	}

	for i, next := range items {
		publication, err := next.publication(policy)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		publications = append(publications, publication)
	}
	return publications, nil
}

func (i item) publication(policy *auth.Policy) (eventlog.Publication, error) {
	switch i.Command {
	case "":
		if i.Stream == "" || i.Data == nil {
			return eventlog.Publication{}, errors.New("stream and data are required")
		}
	case "disconnect":
		// The row that Rails itself writes to disconnect someone.
		if i.Stream = auth.InternalStream(i.Payload.Identifier); i.Stream == "" {
			return eventlog.Publication{}, errors.New("payload.identifier must be a string that holds the connection's identifiers as JSON")
		}
		i.Data = new(fmt.Sprintf(`{"type":"disconnect","reconnect":%t}`, i.Payload.Reconnect))
	default:
		return eventlog.Publication{}, errors.New(`the only command is "disconnect"`)
	}
	publication := eventlog.Publication{
		Channel: policy.StreamChannel(i.Stream), Payload: []byte(*i.Data),
		IdempotencyKey: i.Meta.IdempotencyKey, Exclude: i.Meta.ExcludeSocket,
	}
	return publication, publication.Validate(policy.Limits.PayloadBytes)
}
