package systems

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
)

// AppChannel is the channel class that the app runs.
const AppChannel = "RoomChannel"

// serveApp stands in for Rails. It admits everyone at once, and streams to each subscription the room in its identifier.
func (s *Server) serveApp() (url string) {
	app := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		answer := map[string]any{"status": 1}
		switch path.Base(request.URL.Path) {
		case "connect":
			answer["identifiers"], answer["transmissions"] = "{}", []string{`{"type":"welcome"}`}
		case "command":
			var command struct{ Identifier string }
			var params struct{ Room string }
			if json.NewDecoder(request.Body).Decode(&command) != nil || json.Unmarshal([]byte(command.Identifier), &params) != nil {
				response.WriteHeader(http.StatusUnprocessableEntity)
				return
			}
			confirmation := encode(map[string]string{"type": "confirm_subscription", "identifier": command.Identifier})
			answer["streams"], answer["transmissions"] = []string{params.Room}, []string{string(confirmation)}
		}
		_, _ = response.Write(encode(answer))
	}))
	s.closers = append(s.closers, func() error {
		app.Close()
		return nil
	})
	return app.URL
}
