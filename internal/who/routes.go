package who

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

// reply is what the app gets.
type reply struct {
	Count       int          `json:"count"`
	Subscribers []subscriber `json:"subscribers,omitzero"`
	// Complete is false if a relay is missing, or the list is cut short.
	Complete bool     `json:"complete"`
	Missing  []string `json:"missing"`
}

// Mount adds the routes by which the app asks.
func (s *Service) Mount(routes *http.ServeMux) {
	routes.Handle("GET /_connections", s.route(func(*http.Request, *auth.Policy) (question, error) { return question{}, nil }, countConnections))
	routes.Handle("GET /_subscribers", s.route(readQuestion, listSubscribers))
	routes.Handle("DELETE /_subscribers", s.route(readQuestion, listSubscribers))
}

func (s *Service) route(read func(*http.Request, *auth.Policy) (question, error), sum func([]answer) reply) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		refuse := func(code int, reason metrics.Counter, cause string) {
			reason.Inc()
			http.Error(response, cause, code)
		}
		policy := s.cluster.Policy()
		asked, err := read(request, policy)
		switch {
		case len(policy.PublishKeys) == 0:
			refuse(http.StatusNotFound, metrics.RefusedUnauthorized, "asking who is there is off: set "+config.PublishKeyVar)
			return
		case !policy.AllowsPublishing(request):
			refuse(http.StatusUnauthorized, metrics.RefusedUnauthorized, "send a publish key as Authorization: Bearer KEY")
			return
		case err != nil:
			refuse(http.StatusBadRequest, metrics.RefusedBadRequest, err.Error())
			return
		}

		answers, missing, err := s.cluster.ask(request.Context(), asked)
		if errors.Is(err, eventlog.ErrBusy) {
			refuse(http.StatusTooManyRequests, metrics.RefusedOverloaded, err.Error())
			return
		} else if err != nil {
			refuse(http.StatusServiceUnavailable, metrics.RefusedUnavailable, status.ProblemOf(err).Message)
			return
		}
		summed := sum(answers)
		summed.Complete, summed.Missing = summed.Complete && len(missing) == 0, []string{}
		for _, relay := range missing {
			summed.Missing = append(summed.Missing, relay.Replica)
		}
		response.Header().Set("Content-Type", "application/json")
		response.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(response).Encode(summed)
	}
}

// readQuestion refuses what it does not know, since a filter that was passed over would end more than was meant.
func readQuestion(request *http.Request, policy *auth.Policy) (question, error) {
	query, err := url.ParseQuery(request.URL.RawQuery)
	if err != nil {
		return question{}, errors.New("the query cannot be read: percent-encode each value")
	}
	for name, values := range query {
		if !slices.Contains([]string{"channel", "id", "user"}, name) || len(values) > 1 {
			return question{}, errors.New("the query takes channel, id and user, each at most once")
		}
		if eventlog.ValidateChannel(values[0]) != nil {
			return question{}, fmt.Errorf("%s must be 1 to %d bytes of text", name, eventlog.MaxChannelBytes)
		}
	}
	asked := question{Channel: policy.StreamChannel(query.Get("channel")), ID: query.Get("id"), User: query.Get("user"), End: request.Method == http.MethodDelete}
	switch {
	case !query.Has("channel"):
		return question{}, errors.New("name a channel, as in /_subscribers?channel=rooms/1")
	case asked.End && asked.ID == "" && asked.User == "":
		return question{}, errors.New("say whose subscription to end, with id or user")
	}
	return asked, nil
}

func countConnections(answers []answer) reply {
	summed := reply{Complete: true}
	for _, given := range answers {
		summed.Count += given.Connections
	}
	return summed
}

// listSubscribers names a Transmit client once, though it may be on two relays while it reconnects.
func listSubscribers(answers []answer) reply {
	listed, unlisted := []subscriber{}, 0
	for _, given := range answers {
		listed, unlisted = append(listed, given.Subscribers...), unlisted+given.Unlisted
	}
	listed = distinct(listed)
	return reply{Count: len(listed) + unlisted, Subscribers: listed, Complete: unlisted == 0}
}
