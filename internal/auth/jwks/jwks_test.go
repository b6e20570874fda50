package jwks

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
)

// These are plain tests, since a bubble of synctest needs a testing.T of its own.

const address = "https://id.example.com/keys"

func settingsFor(url string) *config.Settings {
	return &config.Settings{Config: config.Config{Auth: config.Auth{JWKS: &config.JWKS{URL: url}}}}
}

// provider publishes one key. Each fetch takes a second, and has the key that was there when it began.
type provider struct {
	*Cache
	keyID   atomic.Value
	down    atomic.Bool
	fetches atomic.Int64
}

func inBubble(t *testing.T, test func(Gomega, *provider)) {
	synctest.Test(t, func(t *testing.T) {
		p := &provider{Cache: New(func() *config.Settings { return settingsFor(address) })}
		p.keyID.Store("old")
		p.fetch = func(context.Context, *config.Settings) ([]key, error) {
			p.fetches.Add(1)
			published := key{p.keyID.Load().(string), "EdDSA", ed25519.PublicKey{}}
			if time.Sleep(time.Second); p.down.Load() {
				return nil, errors.New("down")
			}
			return []key{published}, nil
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { p.Run(ctx) })
		synctest.Wait()
		test(NewWithT(t), p)
	})
}

func (p *provider) ask(id string) error {
	_, err := p.Find(context.Background(), address, id, "EdDSA")
	return err
}

func TestARemovedKeyStopsWorkingUnprompted(t *testing.T) {
	inBubble(t, func(g Gomega, p *provider) {
		g.Expect(p.ask("old")).To(Succeed())
		p.keyID.Store("new")
		time.Sleep(refreshInterval + 5*time.Second)
		g.Expect(p.ask("old")).To(MatchError(ErrUnknownKey))
	})
}

func TestAFetchThatBeganEarlierDoesNotRefuseANewKey(t *testing.T) {
	inBubble(t, func(g Gomega, p *provider) {
		time.Sleep(time.Second / 2)
		p.keyID.Store("new")
		g.Expect(p.ask("new")).To(Succeed())
	})
}

func TestKeysOutlastAnOutage(t *testing.T) {
	inBubble(t, func(g Gomega, p *provider) {
		g.Expect(p.ask("old")).To(Succeed())
		p.down.Store(true)
		time.Sleep(time.Hour)
		g.Expect(p.ask("old")).To(Succeed())
		g.Expect(p.ask("new")).To(MatchError(ErrUnavailable))
		g.Expect(p.Report()).To(And(HaveField("Keys", 1), HaveField("Error", "down")))

		p.down.Store(false)
		time.Sleep(2 * fetchSpacing)
		g.Expect(p.Report().Error).To(BeEmpty())
	})
}

func TestUnknownKeysMakeNoFloodAndDelayNobodyElse(t *testing.T) {
	inBubble(t, func(g Gomega, p *provider) {
		g.Expect(p.ask("old")).To(Succeed())
		var flood sync.WaitGroup
		var waiting atomic.Int64
		for i := range 6000 {
			flood.Go(func() {
				waiting.Add(1)
				defer waiting.Add(-1)
				began := time.Now()
				g.Expect(p.ask(fmt.Sprint(i))).To(BeElementOf(ErrUnknownKey, ErrUnavailable))
				g.Expect(time.Since(began)).To(BeNumerically("<=", fetchSpacing+2*time.Second))
			})
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			began := time.Now()
			g.Expect(p.ask("old")).To(Succeed())
			g.Expect(time.Since(began)).To(BeZero())
			g.Expect(waiting.Load()).To(BeNumerically("<=", maxWaiting))
		}
		flood.Wait()
		g.Expect(p.fetches.Load()).To(BeNumerically("<=", fetchesInBurst+time.Minute/fetchSpacing+2))
	})
}

func TestOnlyKeysForSignaturesAreUsed(t *testing.T) {
	g := NewWithT(t)
	ed, edPrivate, _ := ed25519.GenerateKey(rand.Reader)
	p256, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p384, _ := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	rsaOf := func(bits uint) *rsa.PublicKey {
		return &rsa.PublicKey{N: new(big.Int).Lsh(big.NewInt(1), bits-1), E: 65537}
	}
	type members = map[string]any
	for _, each := range []struct {
		key       any
		more      members
		algorithm string
	}{
		{ed, nil, "EdDSA"},
		{&p256.PublicKey, members{"use": "sig", "key_ops": []string{"verify"}}, "ES256"},
		{rsaOf(2048), members{"alg": "RS256", "issuer": "an unknown member"}, "RS256"},
		{rsaOf(2048), members{"alg": "PS256"}, ""},
		{rsaOf(2048), members{"use": "enc"}, ""},
		{rsaOf(2048), members{"key_ops": []string{"encrypt"}}, ""},
		{rsaOf(1024), nil, ""},
		{&p384.PublicKey, members{"alg": "ES256"}, ""},
		{&p256.PublicKey, members{"x": strings.Repeat("A", 43)}, ""},
		{ed, members{"crv": "X25519"}, ""},
		{ed, members{"kty": "not yet invented"}, ""},
		{edPrivate, nil, ""},
		{[]byte("a secret that anyone can fetch"), members{"alg": "RS256"}, ""},
	} {
		var published members
		text, err := json.Marshal(jose.JSONWebKey{Key: each.key})
		g.Expect(errors.Join(err, json.Unmarshal(text, &published))).To(Succeed())
		maps.Copy(published, each.more)
		text, _ = json.Marshal(members{"keys": []any{7, published}})

		keys, err := parseSet(text)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(keys[1].algorithm).To(Equal(each.algorithm), "%s", text)
	}
}

func TestAFetchNamesWhatIsWrong(t *testing.T) {
	writes := func(body string) http.HandlerFunc {
		return func(response http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(response, body) }
	}
	for cause, answer := range map[string]http.HandlerFunc{
		"HTTP 404":           http.NotFound,
		"is a redirect":      http.RedirectHandler("/elsewhere", http.StatusFound).ServeHTTP,
		"is not a key set":   writes("<html>"),
		"use the jwks_uri":   writes(`{"issuer":"https://id.example.com/"}`),
		"has no key for":     writes(`{"keys":[]}`),
		"larger than 262144": writes(`{"keys":[]}` + strings.Repeat(" ", maxSetBytes)),
		"within 5s": func(response http.ResponseWriter, request *http.Request) {
			_ = http.NewResponseController(response).Flush()
			<-request.Context().Done()
		},
	} {
		t.Run(cause, func(t *testing.T) {
			server := httptest.NewServer(answer)
			defer server.Close()
			report := New(func() *config.Settings { return settingsFor(server.URL + "/?swordfish") }).Fetch(t.Context())
			NewWithT(t).Expect(report.Error).To(And(ContainSubstring(cause), Not(ContainSubstring("swordfish"))))
		})
	}
}

func FuzzParseSet(f *testing.F) {
	for _, seed := range []string{
		`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}]}`,
		`{"keys":[null,{"kty":"RSA","n":"","e":"AQAB"},{"kty":"oct","k":"AQAB"}]}`, `{"keys":{}}`, `null`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		keys, _ := parseSet(body)
		for _, parsed := range keys {
			usable := &jose.JSONWebKey{Key: parsed.public}
			if parsed.algorithm != "" && (!slices.Contains(Algorithms, parsed.algorithm) || !usable.IsPublic() || !usable.Valid()) {
				t.Fatalf("%q gave the key %v", body, parsed)
			}
		}
	})
}
