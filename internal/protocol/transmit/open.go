package transmit

import (
	"net/http"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

// maxStreamsPerUID bounds the work that one POST can cause. A client has one, and for a while the one before it.
const maxStreamsPerUID = 8

func (s *Server) open(response http.ResponseWriter, request *http.Request) {
	received, uid := time.Now(), request.URL.Query().Get("uid")
	if err := validateUID(uid); err != nil {
		sse.Refuse(response, http.StatusBadRequest, metrics.RefusedBadRequest, err.Error())
		return
	}
	lastID := request.Header.Get("Last-Event-ID")
	// Once past what was committed, the stream cannot take over a change meant for an earlier one with its uid.
	if !s.streams.Admits(request, received) {
		// The client subscribes all the same, and with an id those subscribes can be recalled.
		s.streams.Shed(response, lastID, nil)
		return
	}

	address, opened := eventlog.ConnectionAddress(uid), &stream{server: s, uid: strings.Clone(uid)}
	opened.AsOf = received
	id, resumes := s.streams.ParseID(lastID)
	connected := s.streams.Open(response, address, opened, &opened.Stream, func(t *hub.Turn) {
		if others := t.Listening(address); len(others) >= maxStreamsPerUID {
			others[0].Close(startAgain)
		}
		t.Listen(opened.Conn, address, opened.obey)
		switch {
		case resumes:
			opened.startResuming(id)
		case lastID != "":
			opened.ReportGap(t, nil, sse.HistoryLost)
		default:
			opened.Mark(t)
		}
	})
	if connected && resumes {
		opened.recall(id.Latest)
	}
}
