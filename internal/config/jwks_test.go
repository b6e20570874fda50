package config_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
)

var _ = Describe("auth.jwks", func() {
	parse := func(fields string) (*config.JWKS, error) {
		parsed, err := config.Parse([]byte("auth: {jwks: {" + fields + "}}"))
		return parsed.Auth.JWKS, err
	}

	It("takes values that were pasted with white space around them", func() {
		Expect(parse(`url: "https://id.test/keys\n", issuer: " https://id.test/\r\n", audience: "chat "`)).
			To(Equal(&config.JWKS{URL: "https://id.test/keys", Issuer: "https://id.test/", Audience: "chat"}))
	})

	It("takes plain HTTP only on this host", func() {
		for _, url := range []string{"http://localhost:8000/keys", "http://127.0.0.2", "http://[::1]:1/"} {
			Expect(parse("issuer: a, audience: b, url: '" + url + "'")).To(HaveField("URL", url))
		}
		for _, url := range []string{"", "id.test/keys", "https://", "file:///keys", "http://id.test", "http://10.0.0.1", "http://localhost.test", "http://localhost@id.test"} {
			Expect(parse("issuer: a, audience: b, url: '" + url + "'")).Error().To(MatchError(ContainSubstring("auth.jwks.url must be an https:// URL")))
		}
	})

	It("needs an issuer and an audience", func() {
		Expect(parse("url: 'https://id.test', audience: b")).Error().To(MatchError(ContainSubstring("auth.jwks.issuer must be set")))
		Expect(parse("url: 'https://id.test', issuer: a, audience: ' '")).Error().To(MatchError(ContainSubstring("auth.jwks.audience must be set")))
	})
})
