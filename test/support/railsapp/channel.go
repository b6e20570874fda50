package railsapp

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
)

// The app has users, who log in with the cookie user=ID, and a RoomChannel with the param room. It rejects the
// room "secret" and raises at "broken". Given the param presence it seats the user, with the param info if any.
// Its Turbo::StreamsChannel is in turbo.go.

type (
	answer map[string]any
	state  map[string]string
)

const success, refused = 1, 2

var classes = []string{"RoomChannel", turboChannel}

var names = map[string]string{"1": "Ann", "2": "Bo"}

// Param is a user's GlobalID param.
func Param(user string) string {
	return base64.RawURLEncoding.EncodeToString([]byte("gid://shop/User/" + user))
}

// Identifiers is the JSON that identifies a user's connections.
func Identifiers(user string) string { return `{"current_user":"` + Param(user) + `"}` }

func userOf(identifiers string) string {
	gid, _ := base64.RawURLEncoding.DecodeString(parse(identifiers)["current_user"])
	return path.Base(string(gid))
}

// parse reads an object, leaving values that are not strings as they are written.
func parse(object string) map[string]string {
	var raw map[string]json.RawMessage
	_ = json.Unmarshal([]byte(object), &raw)
	fields := map[string]string{}
	for name, value := range raw {
		text := string(value)
		_ = json.Unmarshal(value, &text)
		fields[name] = text
	}
	return fields
}

func (a *App) run(request Request) answer {
	switch request.Method {
	case "connect": //nolint:usestdlibvars // The RPC method, not HTTP's.
		return a.connect(request)
	case "disconnect":
		return a.disconnect(request)
	}
	params := parse(request.Identifier)
	if !slices.Contains(classes, params["channel"]) {
		return answer{"error_msg": "Channel not found: " + params["channel"]}
	}
	c := channel{a, request, userOf(request.ConnectionIdentifiers), params, "room:" + params["room"], answer{"status": success, "env": answer{}}}
	switch {
	case request.Method == "unsubscribe":
		a.note(c.user, "unsubscribed "+subject(params))
		c.stopAll()
		return c.answer
	case params["channel"] == turboChannel:
		return c.turbo()
	case request.Method == "subscribe":
		return c.subscribe()
	default:
		return c.perform(parse(request.Data))
	}
}

// subject is what a subscription is called in Events: its room, or its Turbo stream.
func subject(params map[string]string) string {
	return cmp.Or(params["room"], verifiedStream(params))
}

func (a *App) connect(request Request) answer {
	cookie, err := (&http.Request{Header: http.Header{"Cookie": {request.Env.Headers["cookie"]}}}).Cookie("user")
	if err != nil {
		return answer{"status": refused, "transmissions": []string{`{"type":"disconnect","reason":"unauthorized","reconnect":false}`}}
	}
	a.note(cookie.Value, "connect")
	return answer{
		"status": success, "identifiers": Identifiers(cookie.Value),
		"transmissions": []string{`{"type":"welcome"}`}, "env": answer{"cstate": state{"visits": "0"}},
	}
}

func (a *App) disconnect(request Request) answer {
	for _, identifier := range request.Subscriptions {
		if name := parse(identifier)["channel"]; !slices.Contains(classes, name) {
			return answer{"error_msg": "Channel not found: " + name}
		}
	}
	user := userOf(request.Identifiers)
	for _, identifier := range request.Subscriptions {
		a.note(user, "unsubscribed "+subject(parse(identifier)))
	}
	a.note(user, "disconnect")
	return answer{"status": success}
}

// channel is an instance of a channel class, for the length of one call.
type channel struct {
	app     *App
	request Request
	user    string
	params  map[string]string
	stream  string
	answer  answer
}

func (c channel) subscribe() answer {
	switch c.params["room"] {
	case "secret":
		return c.reject()
	case "broken":
		return answer{"error_msg": "broken room"}
	}
	c.app.note(c.user, "subscribed "+c.params["room"])
	kept := state{"count": "0", "$w": c.stream}
	if c.params["presence"] != "" {
		kept["$p"] = c.stream
		c.answer["presence"] = state{"type": "join", "id": c.user, "info": cmp.Or(c.params["info"], `{"name":"`+names[c.user]+`"}`)}
	}
	c.answer["streams"], c.answer["env"] = []string{c.stream}, answer{"istate": kept}
	c.transmit(`"type":"confirm_subscription"`)
	return c.answer
}

func (c channel) perform(data map[string]string) answer {
	c.app.note(c.user, data["action"])
	switch streams := []string{data["stream"]}; data["action"] {
	case "speak":
		c.app.broadcast(c.stream, fmt.Sprintf(`{"text":%q}`, data["text"]))
	case "echo":
		c.transmit(`"message":{"n":` + data["n"] + `}`)
	case "tally":
		count, visits := increment(c.request.Env.IState["count"]), increment(c.request.Env.CState["visits"])
		c.answer["env"] = answer{"istate": state{"count": count}, "cstate": state{"visits": visits}}
		c.transmit(`"message":{"count":` + count + `,"visits":` + visits + `}`)
	case "follow":
		c.answer["streams"] = streams
	case "unfollow":
		c.answer["stopped_streams"] = streams
	case "only":
		c.stopAll()
		c.answer["streams"] = streams
	case "mine":
		c.answer["streams"] = []string{"room:" + Param(c.user)}
	case "away":
		c.answer["presence"] = state{"type": "leave", "id": c.user}
	case "quit":
		c.answer["disconnect"], c.answer["stop_streams"] = true, true
		c.answer["transmissions"] = []string{`{"type":"disconnect","reason":"bye","reconnect":false}`}
	case "boom":
		return answer{"error_msg": "boom"}
	}
	return c.answer
}

func (c channel) reject() answer {
	c.transmit(`"type":"reject_subscription"`)
	c.stopAll()
	c.answer["status"] = refused
	return c.answer
}

func (c channel) transmit(fields string) {
	c.answer["transmissions"] = []string{fmt.Sprintf(`{"identifier":%q,%s}`, c.request.Identifier, fields)}
}

func (c channel) stopAll() {
	c.answer["stop_streams"] = true
	if c.request.Env.IState["$w"] != "" {
		c.answer["env"] = answer{"istate": state{"$w": ""}}
	}
}

func increment(number string) string {
	n, _ := strconv.Atoi(number)
	return strconv.Itoa(n + 1)
}
