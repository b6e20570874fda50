package access_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

const issuer, audience = "https://id.example.com/", "chat"

// providerKey is a key pair of an identity provider.
type providerKey struct {
	id, use string
	method  jwt.SigningMethod
	private crypto.Signer
}

var (
	rsaPair       = sync.OnceValue(func() *rsa.PrivateKey { return Must(rsa.GenerateKey(rand.Reader, 2048)) })
	rsaKey        = func() providerKey { return providerKey{"rsa", "sig", jwt.SigningMethodRS256, rsaPair()} }
	ecKey         = newECKey("ec", "sig")
	encryptionKey = newECKey("enc", "enc")
	edKey         = providerKey{"ed", "sig", jwt.SigningMethodEdDSA, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
)

func newECKey(id, use string) providerKey {
	private, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // The system's randomness does not fail.
	return providerKey{id, use, jwt.SigningMethodES256, private}
}

// published is written from RFC 7518 and RFC 8037, and not with the library that the relay reads it with.
func (k providerKey) published() map[string]string {
	encode, jwk := base64.RawURLEncoding.EncodeToString, map[string]string{"kid": k.id, "use": k.use}
	switch public := k.private.Public().(type) {
	case *rsa.PublicKey:
		jwk["kty"], jwk["n"], jwk["e"] = "RSA", encode(public.N.Bytes()), "AQAB"
	case *ecdsa.PublicKey:
		point := Must(public.Bytes())
		jwk["kty"], jwk["crv"], jwk["x"], jwk["y"] = "EC", "P-256", encode(point[1:33]), encode(point[33:])
	case ed25519.PublicKey:
		jwk["kty"], jwk["crv"], jwk["x"] = "OKP", "Ed25519", encode(public)
	}
	return jwk
}

func (k providerKey) publicPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: Must(x509.MarshalPKIXPublicKey(k.private.Public()))})
}

// token is valid, but for the changes. A nil removes a claim.
func (k providerKey) token(changes jwt.MapClaims) string {
	return signToken(k.method, k.id, k.private, changes)
}

func signToken(method jwt.SigningMethod, keyID string, key any, changes jwt.MapClaims) string {
	// With ext, a token that was taken for one of the app's own would be whole.
	claims := jwt.MapClaims{"iss": issuer, "aud": audience, "sub": "ann", "exp": time.Now().Add(time.Hour).Unix(), "ext": `{"user":"1"}`}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(method, claims)
	if keyID != "" {
		token.Header["kid"] = keyID
	}
	return Must(token.SignedString(key))
}

// provider serves a key set.
type provider struct {
	url     string
	answer  atomic.Pointer[http.HandlerFunc]
	fetches atomic.Int64
}

func startProvider(keys ...providerKey) *provider {
	p := &provider{}
	p.publish(keys...)
	p.url = ServeHTTP(p.ServeHTTP).URL + "/keys"
	return p
}

func (p *provider) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	answer := *p.answer.Load()
	p.fetches.Add(1)
	answer(response, request)
}

func (p *provider) answerWith(answer http.HandlerFunc) { p.answer.Store(&answer) }

func (p *provider) publish(keys ...providerKey) {
	set := []map[string]string{}
	for _, key := range keys {
		set = append(set, key.published())
	}
	p.answerWith(func(response http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(response).Encode(map[string]any{"keys": set})
	})
}

func (p *provider) settings() map[string]string {
	return map[string]string{"url": p.url, "issuer": issuer, "audience": audience}
}

// config has a stream need a token.
func (p *provider) config() string {
	return string(Must(json.Marshal(map[string]any{"auth": map[string]any{"requireJWT": true, "jwks": p.settings()}})))
}
