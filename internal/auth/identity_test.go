package auth_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
)

var _ = Describe("A JWT", func() {
	policy := auth.NewPolicy(&config.Settings{JWTKeys: []config.Key{{Bytes: []byte("new-key")}, {Bytes: []byte("jwt-key")}}})
	sign := func(method jwt.SigningMethod, key any, claims jwt.MapClaims) string {
		token, err := jwt.NewWithClaims(method, claims).SignedString(key)
		Expect(err).NotTo(HaveOccurred())
		return token
	}

	It("may be signed with any key, and need not expire", func() {
		for _, key := range policy.JWTKeys {
			Expect(policy.Identify(context.Background(), sign(jwt.SigningMethodHS512, key.Bytes, jwt.MapClaims{"ext": `{"id":1}`}))).To(Equal(`{"id":1}`))
		}
	})

	It("is expired only if it is genuine", func() {
		claims := jwt.MapClaims{"ext": `{"id":1}`, "exp": time.Now().Unix() - 1}
		Expect(policy.Identify(context.Background(), sign(jwt.SigningMethodHS256, []byte("jwt-key"), claims))).Error().To(MatchError(jwt.ErrTokenExpired))
		Expect(policy.Identify(context.Background(), sign(jwt.SigningMethodHS256, []byte("forged"), claims))).Error().To(MatchError(jwt.ErrTokenSignatureInvalid))
	})

	It("is refused unsigned, or without an object of identifiers in a string", func() {
		Expect(policy.Identify(context.Background(), sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, jwt.MapClaims{"ext": `{}`}))).Error().To(HaveOccurred())
		for _, ext := range []any{nil, "", "null", "[]", "1", map[string]int{"id": 1}} {
			Expect(policy.Identify(context.Background(), sign(jwt.SigningMethodHS256, []byte("jwt-key"), jwt.MapClaims{"ext": ext}))).Error().To(HaveOccurred())
		}
	})
})

var _ = DescribeTable("The internal stream is the one that Rails broadcasts to", func(identifiers, stream string) {
	Expect(auth.InternalStream(identifiers)).To(Equal(stream))
},
	Entry("for a record", `{"current_user":"Z2lkOi8vc2hvcC9Vc2VyLzE"}`, "action_cable/Z2lkOi8vc2hvcC9Vc2VyLzE"),
	Entry("for several values, sorted as text", `{"a":"x","b":9,"c":10,"d":true}`, "action_cable/10:9:true:x"),
	Entry("for a large number", `{"id":9007199254740993}`, "action_cable/9007199254740993"),
	Entry("for a string, whatever it looks like", `{"id":"gid://shop/User/1\u0026"}`, "action_cable/gid://shop/User/1&"),
	Entry("without unset identifiers", `{"a":null,"b":false,"c":"x"}`, "action_cable/x"),
	Entry("and none for nobody", `{"a":""}`, ""),
	Entry("and none for what is no object", `["a"]`, ""),
)

func FuzzInternalStream(f *testing.F) {
	for _, seed := range []string{`{"current_user":"Z2lk"}`, `{"a":1,"b":null,"c":[1]}`, `{}`, `[`, `{"a":"\u0000"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, identifiers string) {
		stream := auth.InternalStream(identifiers)
		if stream != "" && (!auth.IsInternal(stream) || !json.Valid([]byte(identifiers))) {
			t.Fatalf("%q gives %q", identifiers, stream)
		}
		// The app's answer and a request to /_broadcast must agree, in whatever order a map is walked.
		if again := auth.InternalStream(identifiers + "\n"); again != stream {
			t.Fatalf("%q gives both %q and %q", identifiers, stream, again)
		}
	})
}
