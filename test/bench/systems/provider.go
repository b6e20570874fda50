package systems

import (
	"crypto/rand"
	"crypto/rsa"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/tidewire/tidewire/test/bench/load"
)

// serveProvider stands in for an identity provider, and adds the settings that require its tokens to env.
// One token serves all clients, since a relay verifies it anew for each.
func (s *Server) serveProvider(env map[string]string) (token string, err error) {
	const keyID, issuer, audience = "bench", "https://id.example.com/", "chat"
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return "", err
	}
	set := encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), KeyID: keyID}}})
	provider := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) { _, _ = response.Write(set) }))
	s.closers = append(s.closers, func() error {
		provider.Close()
		return nil
	})
	env["TIDEWIRE_AUTH_REQUIRE_JWT"] = "true"
	env["TIDEWIRE_AUTH_JWKS"] = string(encode(map[string]string{"url": provider.URL, "issuer": issuer, "audience": audience}))

	unsigned := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{"iss": issuer, "aud": audience, "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()})
	unsigned.Header["kid"] = keyID
	return unsigned.SignedString(key)
}

func cableWithToken(addr, token string) Dialect {
	return func(_ int, channel string) load.Handshake {
		return cableOn(addr, "/cable?jid="+token, Plain, Subscribe(channel))
	}
}
