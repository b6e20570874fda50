package auth_test

import (
	"encoding/hex"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
)

func TestAuth(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Auth")
}

func textKey(text string) config.Key { return config.Key{Text: text, Bytes: []byte(text)} }

func hexKey(text string) config.Key {
	bytes, _ := hex.DecodeString(text)
	return config.Key{Bytes: bytes}
}

func withStreamKeys(keys ...config.Key) *auth.Policy {
	return auth.NewPolicy(&config.Settings{StreamKeys: keys})
}

func withRules(rules config.Auth) *auth.Policy {
	return auth.NewPolicy(&config.Settings{Config: config.Config{Auth: rules}})
}

const chatToken = "ImNoYXQvMSI=--76cc4605beaa793e88080cb2de618e4d9ed833ef34aa9bd7b50c2ade12b7b678"

var _ = Describe("Signed names", func() {
	DescribeTable("are those of Rails and AnyCable", func(key config.Key, stream, token string) {
		Expect(auth.Sign(key, stream)).To(Equal(token))
		verified, ok := withStreamKeys(textKey("newer"), key).Verify(token)
		Expect(ok).To(BeTrue())
		Expect(verified).To(Equal(stream))
	},
		Entry("a key as text", textKey("test-key"), "Z2lkOi8vYXBwL1Jvb20vMQ:messages",
			"IloybGtPaTh2WVhCd0wxSnZiMjB2TVE6bWVzc2FnZXMi--ca08f8124f4697695669b4337ae720fc1727c5e0fdd7a427e8fd5d1abb8f8076"),
		Entry("a key derived with SHA-256",
			hexKey("04eaeb9232bfae52ccfe9d3db6ff104ceab218f3a6d641d4627e41deee91740020c236a9cc9637dfa2fbd6bd495e2d1d47c6edbd4741fb5a3a7bfcc188adb337"),
			"chat", "ImNoYXQi--32410cb347a31d610cc63dff14830efd003a71d15a1a0a24cb66434c5cb78919"),
		Entry("a key derived with SHA-1",
			hexKey("6773a46bc55a3a109761755223a04438d83cf0f9891d2a1be9ec8e1a8ac91c0c3731953441b89c8830ee5c9328f6fbff06559218ea210ab36da1b73c451bf99f"),
			"chat", "ImNoYXQi--d95284a1857a9069fcca884a30642bea1b8fd957d7cbd00afce5ddc3de85bb75"),
		Entry("AnyCable's", textKey("test-secret"), "chat/1", chatToken),
	)

	DescribeTable("are refused", func(policy *auth.Policy, token string) {
		_, ok := policy.Verify(token)
		Expect(ok).To(BeFalse())
	},
		Entry("under another key", withStreamKeys(textKey("other")), chatToken),
		Entry("under no key, even if signed with an empty one", withStreamKeys(), auth.Sign(config.Key{}, "chat")),
		Entry("for another name", withStreamKeys(textKey("test-secret")), strings.Replace(chatToken, "MSI=", "MiI=", 1)),
		Entry("with the signature cut short", withStreamKeys(textKey("test-secret")), chatToken[:len(chatToken)-2]),
		Entry("with an empty signature", withStreamKeys(textKey("test-secret")), "ImNoYXQvMSI=--"),
		Entry("with none", withStreamKeys(textKey("test-secret")), "ImNoYXQvMSI="),
	)
})

func FuzzSignedName(f *testing.F) {
	f.Add("chat/1", chatToken)
	f.Add("<a>&\u2028--\"", "----")
	key := textKey("test-secret")
	policy := withStreamKeys(key)
	f.Fuzz(func(t *testing.T, stream, token string) {
		if verified, ok := policy.Verify(auth.Sign(key, stream)); !ok || utf8.ValidString(stream) && verified != stream {
			t.Fatalf("%q came back as %q, %t", stream, verified, ok)
		}
		if verified, ok := policy.Verify(token); ok && auth.Sign(key, verified) != token {
			t.Fatalf("%q passed for %q", token, verified)
		}
	})
}

var _ = DescribeTable("A public pattern", func(pattern, channel string, public bool) {
	Expect(withRules(config.Auth{PublicChannels: []string{"other", pattern}}).IsPublic(channel)).To(Equal(public))
},
	Entry(nil, "news", "news", true), Entry(nil, "news", "news/1", false), Entry(nil, "news", "my/news", false),
	Entry(nil, "news", "news\n", false), Entry(nil, "news", "News", false), Entry(nil, "news", "others", false),
	Entry(nil, "news/*", "news/a/b", true), Entry(nil, "news/*", "news", false), Entry(nil, "news/*", "newsroom/a", false),
	Entry(nil, "users/:id/feed", "users/7/feed", true), Entry(nil, "users/:id", "users/7/mail", false),
	Entry(nil, "room:lobby", "room:secret", false), Entry(nil, "a.c", "abc", false), Entry(nil, "a|b(", "a|b(", true),
)

var _ = DescribeTable("An Origin, at relay.example.com", func(origin, allowed string, forwarded []string, admitted bool) {
	request := httptest.NewRequest(http.MethodGet, "http://relay.example.com/cable", nil)
	request.Header.Set("Origin", origin)
	for i := 0; i < len(forwarded); i += 2 {
		request.Header.Set("X-Forwarded-"+forwarded[i], forwarded[i+1])
	}
	policy := withRules(config.Auth{AllowedOrigins: strings.Fields(allowed)})
	Expect(policy.AdmitsOrigin(httptest.NewRecorder(), request)).To(Equal(admitted))
},
	Entry("absent", "", "", nil, true),
	Entry("its own", "https://relay.example.com", "", nil, true),
	Entry("its own on another port", "https://relay.example.com:8443", "", nil, false),
	Entry("its own over HTTP, behind TLS", "http://relay.example.com", "", []string{"Proto", "https"}, false),
	Entry("the proxy's", "https://app.example.com", "", []string{"Host", "app.example.com:443, inner", "Proto", "https"}, true),
	Entry("a sibling", "https://app.example.com", "", nil, false),
	Entry("a longer name", "https://relay.example.com.evil.test", "", nil, false),
	Entry("a sandboxed page", "null", "https://*", nil, false),
	Entry("listed as people write it", "https://app.example.com", "HTTPS://App.example.com:443/", nil, true),
	Entry("listed with another scheme", "http://app.example.com", "https://app.example.com", nil, false),
	Entry("under a wildcard", "https://a.b.example.com", "https://*.example.com", nil, true),
	Entry("beside a wildcard", "https://evilexample.com", "https://*.example.com", nil, false),
	Entry("on any port", "http://localhost:5173", "http://localhost:*", nil, true),
	Entry("anything, under *", "https://evil.test", "*", nil, true),
)

var _ = DescribeTable("An Authorization header", func(header string, allowed bool) {
	request := httptest.NewRequest(http.MethodPost, "/_broadcast", nil)
	request.Header.Set("Authorization", header)
	policy := auth.NewPolicy(&config.Settings{PublishKeys: []config.Key{textKey("new"), textKey("old")}})
	Expect(policy.AllowsPublishing(request)).To(Equal(allowed))
},
	Entry(nil, "Bearer new", true), Entry(nil, "bearer  old", true),
	Entry(nil, "Bearer ne", false), Entry(nil, "Bearer ", false), Entry(nil, "Basic new", false), Entry(nil, "", false),
)
