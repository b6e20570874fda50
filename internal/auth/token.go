package auth

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/tidewire/tidewire/internal/auth/jwks"
)

// providerClockSkew is how far ahead a provider's clock may be, since its tokens are valid from the moment of issue.
const providerClockSkew = time.Minute

var (
	sharedKeyAlgorithms = []string{"HS256", "HS384", "HS512"}
	errNoIdentifiers    = errors.New("the claim ext does not hold a JSON object")
)

type claims struct {
	jwt.RegisteredClaims
	// Identifiers is AnyCable's claim: a string that holds a JSON object. A provider may use the name for something else.
	Identifiers any `json:"ext"`
}

// Bearer returns the token in a request's Authorization header, if it has one.
func Bearer(request *http.Request) string {
	if scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// MayWaitFor reports whether the decision on a token may have to wait for the provider's keys.
func (p *Policy) MayWaitFor(token string) bool { return token != "" && p.Auth.JWKS != nil }

// DecideToken says whom a JWT logs in. Without one, or without any key to check it, the client is anonymous.
func (p *Policy) DecideToken(ctx context.Context, token string) (login Login, identifiers string, refusal *Refusal) {
	if token == "" || len(p.JWTKeys) == 0 && p.Auth.JWKS == nil {
		return Anonymous, "", nil
	}
	identifiers, err := p.Identify(ctx, token)
	if err == nil {
		return ByToken, identifiers, nil
	}
	for _, known := range tokenFaults {
		if errors.Is(err, known.err) {
			return Anonymous, "", &Refusal{Cause: known.cause}
		}
	}
	return Anonymous, "", &Refusal{Cause: causeBadToken}
}

// tokenFaults has expiry last, since that tells a client that a newer token of the same kind would do.
var tokenFaults = []struct {
	err   error
	cause string
}{
	{jwks.ErrUnavailable, causeNoProvider},
	{jwks.ErrUnknownKey, causeUnknownKey},
	{jwt.ErrTokenRequiredClaimMissing, causeMissingClaim},
	{jwt.ErrTokenInvalidIssuer, causeWrongIssuer},
	{jwt.ErrTokenInvalidAudience, causeWrongAudience},
	{jwt.ErrTokenNotValidYet, causeEarlyToken},
	{jwt.ErrTokenExpired, causeExpiredToken},
}

// Identify checks a JWT, and returns the connection's identifiers as JSON. The token's algorithm only
// chooses between the app's keys and the provider's: each kind verifies its own algorithms and no other.
func (p *Policy) Identify(ctx context.Context, token string) (identifiers string, err error) {
	unverified, _, err := jwt.NewParser().ParseUnverified(token, &claims{})
	if err != nil {
		return "", err
	}
	if p.Auth.JWKS != nil && slices.Contains(jwks.Algorithms, unverified.Method.Alg()) {
		return p.identifyByProvider(ctx, token)
	}
	var keys jwt.VerificationKeySet
	for _, key := range p.JWTKeys {
		keys.Keys = append(keys.Keys, key.Bytes)
	}
	var claimed claims
	_, err = jwt.ParseWithClaims(token, &claimed, func(*jwt.Token) (any, error) { return keys, nil }, jwt.WithValidMethods(sharedKeyAlgorithms))
	if err != nil {
		return "", err
	}
	return claimed.identifiers()
}

func (p *Policy) identifyByProvider(ctx context.Context, token string) (identifiers string, err error) {
	provider := p.Auth.JWKS
	findKeys := func(parsed *jwt.Token) (any, error) {
		id, _ := parsed.Header["kid"].(string)
		found, err := p.ProviderKeys.Find(ctx, provider.URL, id, parsed.Method.Alg())
		var keys jwt.VerificationKeySet
		for _, key := range found {
			keys.Keys = append(keys.Keys, key)
		}
		return keys, err
	}
	var claimed claims
	_, err = jwt.ParseWithClaims(token, &claimed, findKeys, jwt.WithValidMethods(jwks.Algorithms), jwt.WithExpirationRequired(),
		jwt.WithIssuer(provider.Issuer), jwt.WithAudience(provider.Audience), jwt.WithLeeway(providerClockSkew))
	switch {
	case err != nil:
		return "", err
	case time.Now().After(claimed.ExpiresAt.Time):
		// The leeway is for the start of a token's life alone.
		return "", jwt.ErrTokenExpired
	}
	if identifiers, err = claimed.identifiers(); err == nil {
		return identifiers, nil
	}
	encoded, err := json.Marshal(map[string]string{"sub": claimed.Subject})
	return string(encoded), err
}

func (c claims) identifiers() (string, error) {
	text, _ := c.Identifiers.(string)
	var named map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &named) != nil || named == nil {
		return "", errNoIdentifiers
	}
	return text, nil
}
