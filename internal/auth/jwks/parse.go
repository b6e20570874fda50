package jwks

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"slices"

	"github.com/go-jose/go-jose/v4"
)

const minRSABits = 2048

// Algorithms are those that a provider's token may be signed with.
var Algorithms = []string{"RS256", "ES256", "EdDSA"}

// key verifies the signatures of one algorithm, or of none if that is empty.
type key struct {
	id, algorithm string
	public        crypto.PublicKey
}

// parseSet does not fail on a key that it cannot use, as RFC 7517 asks, since a provider may publish others too.
func parseSet(body []byte) (keys []key, _ error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(body, &set) != nil || set.Keys == nil {
		return nil, errors.New(`the answer is not a key set such as {"keys":[…]}: use the jwks_uri from the provider's OpenID configuration`)
	}
	for _, text := range set.Keys {
		keys = append(keys, parseKey(text))
	}
	return keys, nil
}

func parseKey(text []byte) key {
	var published jose.JSONWebKey
	// The library does not read this member.
	var allowed struct {
		Operations []string `json:"key_ops"`
	}
	if json.Unmarshal(text, &published) != nil || json.Unmarshal(text, &allowed) != nil {
		return key{}
	}
	algorithm := algorithmOf(published.Key)
	verifies := (published.Use == "" || published.Use == "sig") && (allowed.Operations == nil || slices.Contains(allowed.Operations, "verify"))
	if !verifies || algorithm == "" || published.Algorithm != "" && published.Algorithm != algorithm {
		return key{id: published.KeyID}
	}
	return key{published.KeyID, algorithm, published.Key}
}

// algorithmOf lets a key's type decide what it verifies, so that a token cannot. A secret or private key verifies nothing.
func algorithmOf(public any) string {
	switch public := public.(type) {
	case *rsa.PublicKey:
		if public.N.BitLen() >= minRSABits {
			return "RS256"
		}
	case *ecdsa.PublicKey:
		if public.Curve == elliptic.P256() {
			return "ES256"
		}
	case ed25519.PublicKey:
		return "EdDSA"
	}
	return ""
}
