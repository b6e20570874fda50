package auth

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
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
func (p *Policy) DecideLogin(token string) (login Login, identifiers string, refusal *Refusal) {
	switch {
	case token != "" && len(p.JWTKeys) > 0:
		identifiers, err := p.Identify(token)
		if errors.Is(err, jwt.ErrTokenExpired) {
			return Anonymous, "", &Refusal{Cause: causeExpiredToken}
		} else if err != nil {
			return Anonymous, "", &Refusal{Cause: causeBadToken}
		}
		return ByToken, identifiers, nil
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

// Identify checks a JWT in AnyCable's format, and returns the connection's identifiers as JSON.
func (p *Policy) Identify(token string) (identifiers string, err error) {
	var keys jwt.VerificationKeySet
	for _, key := range p.JWTKeys {
		keys.Keys = append(keys.Keys, key.Bytes)
	}
	var claims struct {
		jwt.RegisteredClaims
		Identifiers string `json:"ext"`
	}
	_, err = jwt.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return keys, nil },
		jwt.WithValidMethods([]string{"HS256", "HS384", "HS512"}))
	if err != nil {
		return "", err
	}
	var named map[string]json.RawMessage
	if json.Unmarshal([]byte(claims.Identifiers), &named) != nil || named == nil {
		return "", errors.New("the claim ext does not hold a JSON object")
	}
	return claims.Identifiers, nil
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
