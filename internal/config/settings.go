package config

import (
	"cmp"
	"encoding/base64"
	"os"
	"strings"

	"github.com/tidewire/tidewire/internal/status"
)

// Each of these is read from the variable, or from the file that the variable with FileSuffix names.
const (
	DatabaseURLVar = "DATABASE_URL"
	StreamKeyVar   = "TIDEWIRE_STREAM_KEY"
	PublishKeyVar  = "TIDEWIRE_PUBLISH_KEY"
	RPCKeyVar      = "TIDEWIRE_RPC_KEY"
	JWTKeyVar      = "TIDEWIRE_JWT_KEY"
	// RevisionVar is a label that /status echoes, so that the operator sees when new secrets have arrived.
	RevisionVar = "TIDEWIRE_REVISION"

	FileSuffix = "_FILE"
)

// Settings is a config with its secrets.
type Settings struct {
	Config
	Digest      string
	DatabaseURL string
	// The first key of each kind signs, and all of them verify.
	StreamKeys, PublishKeys, RPCKeys, JWTKeys []Key
}

// Key is one line of a secret.
type Key struct {
	// Text is the line as written, which is also the bearer token.
	Text string
	// Bytes is what signs: the text, or what follows "base64:", decoded.
	Bytes []byte
}

// Load reads the file at path, if one is named, and the secrets.
func Load(path string) (*Settings, error) {
	var file []byte
	var err error
	if path != "" {
		if file, err = os.ReadFile(path); err != nil {
			return nil, status.Problemf(status.InvalidConfig, "config: %v", err)
		}
	}
	settings := &Settings{Digest: Digest(file)}
	var faults [6]error
	settings.Config, faults[0] = Parse(file)
	settings.DatabaseURL, faults[1] = Lookup(DatabaseURLVar)
	settings.StreamKeys, faults[2] = lookupKeys(StreamKeyVar)
	settings.PublishKeys, faults[3] = lookupKeys(PublishKeyVar)
	settings.RPCKeys, faults[4] = lookupKeys(RPCKeyVar)
	settings.JWTKeys, faults[5] = lookupKeys(JWTKeyVar)
	if err := cmp.Or(faults[:]...); err != nil {
		return nil, err
	}
	return settings, nil
}

// Lookup returns a variable's value, or its file's contents, without surrounding white space.
func Lookup(name string) (string, error) {
	value, path := os.Getenv(name), os.Getenv(name+FileSuffix)
	if path == "" {
		return strings.TrimSpace(value), nil
	}
	if value != "" {
		return "", status.Problemf(status.InvalidConfig, "both %s and %s are set: unset one", name, name+FileSuffix)
	}
	contents, err := os.ReadFile(path)
	if err != nil {
		return "", status.Problemf(status.InvalidConfig, "%s: %v", name+FileSuffix, err)
	}
	if value = strings.TrimSpace(string(contents)); value == "" {
		return "", status.Problemf(status.InvalidConfig, "%s: %s is empty", name+FileSuffix, path)
	}
	return value, nil
}

func lookupKeys(name string) ([]Key, error) {
	secret, err := Lookup(name)
	if err != nil {
		return nil, err
	}
	var keys []Key
	for line := range strings.Lines(secret) {
		text := strings.TrimSpace(line)
		if text == "" {
			continue
		}
		key := Key{Text: text, Bytes: []byte(text)}
		if encoded, ok := strings.CutPrefix(text, "base64:"); ok {
			key.Bytes, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
			if err != nil || len(key.Bytes) == 0 {
				return nil, status.Problemf(status.InvalidConfig, "%s: key %d is not Base64 after \"base64:\"", name, len(keys)+1)
			}
		}
		keys = append(keys, key)
	}
	return keys, nil
}
