package auth

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/tidewire/tidewire/internal/config"
)

// Sign makes a signed stream name, byte for byte as Turbo does.
func Sign(key config.Key, stream string) string {
	var name bytes.Buffer
	encoder := json.NewEncoder(&name)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(stream) // A string always encodes.
	data := base64.StdEncoding.EncodeToString(bytes.TrimSpace(name.Bytes()))
	return data + "--" + digest(key, data)
}

// Verify returns the stream that a signed name stands for, if one of the stream keys signed it.
func (p *Policy) Verify(signed string) (stream string, ok bool) {
	data, signature, found := strings.Cut(signed, "--")
	if !found || !slices.ContainsFunc(p.StreamKeys, func(key config.Key) bool {
		return hmac.Equal([]byte(signature), []byte(digest(key, data)))
	}) {
		return "", false
	}
	name, err := base64.StdEncoding.DecodeString(data)
	ok = err == nil && json.Unmarshal(name, &stream) == nil
	return stream, ok
}

var signedShape = regexp.MustCompile(`--[0-9a-f]{40,}$`)

// looksSigned only helps to explain a refusal.
func looksSigned(name string) bool { return signedShape.MatchString(name) }

func digest(key config.Key, data string) string {
	mac := hmac.New(sha256.New, key.Bytes)
	mac.Write([]byte(data))
	return hex.EncodeToString(mac.Sum(nil))
}
