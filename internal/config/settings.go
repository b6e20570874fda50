package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tidewire/tidewire/internal/status"
)

// Each of these is read from the variable, or from the file that the variable with FileSuffix names.
const (
	DatabaseURLVar      = "DATABASE_URL"
	DatabaseUsernameVar = "DATABASE_USERNAME"
	DatabasePasswordVar = "DATABASE_PASSWORD"
	StreamKeyVar        = "TIDEWIRE_STREAM_KEY"
	PublishKeyVar       = "TIDEWIRE_PUBLISH_KEY"
	RPCKeyVar           = "TIDEWIRE_RPC_KEY"
	JWTKeyVar           = "TIDEWIRE_JWT_KEY"
	// AppCAVar holds the certificates of authorities that may have signed the app's, in PEM.
	AppCAVar = "TIDEWIRE_APP_CA"
	// RevisionVar is a label that /status echoes, so that the operator sees when new secrets have arrived.
	RevisionVar = "TIDEWIRE_REVISION"
	// ClusterVar names the relays that share a config, so that a new retention replaces their old one in the database.
	ClusterVar = "TIDEWIRE_CLUSTER"

	FileSuffix = "_FILE"
)

// maxFileBytes bounds the config file and each secret's.
const maxFileBytes = 256 << 10

// Settings is a config with its secrets.
type Settings struct {
	Config
	Digest      string
	DatabaseURL string
	AppCA       string
	// The first key of each kind signs, and all of them verify.
	StreamKeys, PublishKeys, RPCKeys, JWTKeys []Key
}

// Load reads the file at path, if one is named, then the variables that override it, and the secrets.
func Load(path string) (*Settings, error) {
	var file []byte
	var err error
	if path != "" {
		if file, err = readFile(path); err != nil {
			return nil, status.Problemf(status.InvalidConfig, "config: %v", err)
		}
	}
	settings := &Settings{Digest: Digest(file)}
	overrides, err := readOverrides()
	if err != nil {
		return nil, err
	}
	var faults [7]error
	settings.Config, faults[0] = parse(file, overrides)
	settings.DatabaseURL, faults[1] = settings.Database.url()
	settings.StreamKeys, faults[2] = lookupKeys(StreamKeyVar)
	settings.PublishKeys, faults[3] = lookupKeys(PublishKeyVar)
	settings.RPCKeys, faults[4] = lookupKeys(RPCKeyVar)
	settings.JWTKeys, faults[5] = lookupKeys(JWTKeyVar)
	settings.AppCA, faults[6] = lookupAppCA()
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
	value, err := lookupText(name)
	return strings.TrimSpace(value), err
}

// lookupText keeps the white space, so that lines can be counted.
func lookupText(name string) (string, error) {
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
	if value = asText(contents); strings.TrimSpace(value) == "" {
		return "", status.Problemf(status.InvalidConfig, "%s: %s is empty", name+FileSuffix, path)
	}
	return value, nil
}

func asText(secret []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), secret) // Decoders replace what they cannot read.
	return string(decoded)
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
