package auth

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
)

// Login is how a connection has shown who it is.
type Login uint8

const (
	Anonymous Login = iota
	// ByApp means that the Rails app runs its connection check.
	ByApp
	ByToken
)

// DecideLogin says how a new Action Cable connection logs in and, for a token, as whom.
func (p *Policy) DecideLogin(ctx context.Context, token string) (login Login, identifiers string, refusal *Refusal) {
	switch login, identifiers, refusal = p.DecideToken(ctx, token); {
	case login == ByToken || refusal != nil:
		return login, identifiers, refusal
	case p.Auth.RequireJWT:
		return Anonymous, "", &Refusal{Cause: causeNoToken}
	case p.CallsRails():
		return ByApp, "", nil
	}
	return Anonymous, "", nil
}

// Accepts reports whether a login is enough for these settings, which may be newer than the connection.
func (p *Policy) Accepts(login Login) bool {
	return login == ByToken || !p.Auth.RequireJWT && (login == ByApp || !p.CallsRails())
}

// InternalStream returns the stream on which Rails disconnects whoever has these identifiers, or "" if there are none.
// Rails joins their sorted values, where a record is its GlobalID param, as it already is in the JSON.
func InternalStream(identifiers string) string {
	var named map[string]json.RawMessage
	_ = json.Unmarshal([]byte(identifiers), &named) // Anything but an object identifies nobody.
	var values []string
	for _, raw := range named {
		if value := string(raw); value != "null" && value != "false" {
			_ = json.Unmarshal(raw, &value) // A number stays as it is written.
			values = append(values, value)
		}
	}
	slices.Sort(values)
	if joined := strings.Join(values, ":"); joined != "" {
		return "action_cable/" + joined
	}
	return ""
}
