package events

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

// maxStreams is few enough for an id to give each stream a place of its own.
const maxStreams = 100

// formats makes the form of a stream's messages from its name.
var formats = map[string]func(stream string) hub.Form{
	"json":     func(string) hub.Form { return sse.JSON{} },
	"text":     func(string) hub.Form { return sse.Text{} },
	"envelope": func(stream string) hub.Form { return sse.Envelope(stream) },
}

// query is what a client asks for.
type query struct {
	names         []string
	format        func(stream string) hub.Form
	token, lastID string
}

func parseQuery(request *http.Request, subscriptions int) (query, error) {
	values, err := url.ParseQuery(request.URL.RawQuery)
	if err != nil {
		return query{}, errors.New("the query cannot be read: percent-encode each name")
	}
	asked := query{
		names:  values["stream"],
		format: formats[cmp.Or(values.Get("format"), "json")],
		token:  cmp.Or(request.Header.Get("X-Jid"), values.Get("jid"), auth.Bearer(request)),
		// A browser that reconnects sends the same URL, and its newer id in the header.
		lastID: cmp.Or(request.Header.Get("Last-Event-ID"), values.Get("lastEventId")),
	}
	if most := min(maxStreams, subscriptions); len(asked.names) == 0 || len(asked.names) > most {
		return query{}, fmt.Errorf("name 1 to %d streams, as in /events?stream=news/today&stream=news/sport", most)
	}
	if asked.format == nil {
		return query{}, errors.New("format must be json, text or envelope")
	}
	return asked, nil
}
