package auth

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// ErrTokenExpired marks a token that was good.
var ErrTokenExpired = jwt.ErrTokenExpired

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
	if err == nil && !json.Valid([]byte(claims.Identifiers)) {
		err = errors.New("the claim ext does not hold JSON")
	}
	return claims.Identifiers, err
}

// InternalStream returns the stream on which Rails disconnects whoever has these identifiers, or "" if there are none.
func InternalStream(identifiers string) string {
	var named map[string]json.RawMessage
	_ = json.Unmarshal([]byte(identifiers), &named) // Anything but an object identifies nobody.
	var values []string
	for name, raw := range named {
		value := string(raw)
		if value == "null" || strings.HasPrefix(name, "__") {
			continue
		}
		if json.Unmarshal(raw, &value) == nil && strings.HasPrefix(value, "gid://") {
			value = base64.RawURLEncoding.EncodeToString([]byte(value))
		}
		values = append(values, value)
	}
	if len(values) == 0 {
		return ""
	}
	slices.Sort(values)
	return "action_cable/" + strings.Join(values, ":")
}
