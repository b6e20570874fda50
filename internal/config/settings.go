package config

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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

// maxFileBytes bounds the config file and each secret's.
const maxFileBytes = 256 << 10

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
		if file, err = readFile(path); err != nil {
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
	if len(settings.StreamKeys) > 0 {
		if err := settings.CheckStreamKey(); err != nil {
			return nil, err
		}
	}
	return settings, nil
}

// Lookup returns a variable's value, or its file's contents, without surrounding white space.
func Lookup(name string) (string, error) {
	value, path := os.Getenv(name), os.Getenv(name+FileSuffix)
	if path == "" {
		return asText([]byte(value)), nil
	}
	if value != "" {
		return "", status.Problemf(status.InvalidConfig, "both %s and %s are set: unset one", name, name+FileSuffix)
	}
	contents, err := readFile(path)
	// What is not a path may be the secret itself, put in the wrong variable.
	if unopened, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("the file that it names cannot be read: %w", unopened.Err)
	}
	if err != nil {
		return "", status.Problemf(status.InvalidConfig, "%s: %v", name+FileSuffix, err)
	}
	if value = asText(contents); value == "" {
		return "", status.Problemf(status.InvalidConfig, "%s: %s is empty", name+FileSuffix, path)
	}
	return value, nil
}

func asText(secret []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), secret) // Decoders replace what they cannot read.
	return strings.TrimSpace(string(decoded))
}

// pipes keeps what each has given, by path: a second read would find nothing, or wait for ever.
var pipes sync.Map

func readFile(path string) ([]byte, error) {
	if contents, read := pipes.Load(path); read {
		return contents.([]byte), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	contents, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(contents) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, maxFileBytes)
	}
	if info, _ := file.Stat(); err == nil && info != nil && !info.Mode().IsRegular() {
		pipes.Store(path, contents)
	}
	return contents, err
}

// wrappedBase64 is what Ruby, openssl and base64 make of a long key. Read as two keys, the second would be a weak one.
var wrappedBase64 = regexp.MustCompile(`(?m)base64: *([A-Za-z0-9+/]{60}|[A-Za-z0-9+/]{64}|[A-Za-z0-9+/]{76})\r?\n[A-Za-z0-9+/=]+\r?$`)

func lookupKeys(name string) (keys []Key, err error) {
	secret, err := Lookup(name)
	switch {
	case err != nil:
		return nil, err
	case !utf8.ValidString(secret) || strings.Contains(secret, "\x00"):
		return nil, status.Problemf(status.InvalidConfig, "%s is not text: write raw bytes in Base64, after \"base64:\"", name)
	case wrappedBase64.MatchString(secret):
		return nil, status.Problemf(status.InvalidConfig,
			"%s: a Base64 key seems to go on over two lines: join them, or leave an empty line if they are two keys", name)
	}
	for line := range strings.FieldsFuncSeq(secret, func(r rune) bool { return r == '\n' || r == '\r' }) {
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
