package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidewire/tidewire/internal/status"
)

const (
	minKeyBytes  = 16
	base64Prefix = "base64:"
	makeOne      = `make a key with "openssl rand -hex 32"`
)

// Key is one line of a secret.
type Key struct {
	// Text is the line as written, which is also the bearer token.
	Text string
	// Bytes is what signs: the text, or what follows "base64:", decoded.
	Bytes []byte
}

func lookupKeys(name string) ([]Key, error) {
	secret, err := lookupText(name)
	if err != nil {
		return nil, err
	}
	keys, err := ParseKeys(secret)
	if err != nil {
		return nil, status.Problemf(status.InvalidConfig, "%s: %v", name, err)
	}
	return keys, nil
}

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// ParseKeys reads one key a line, and passes over empty lines and those that start with #. Any line opens
// the relay to whoever can guess it, so one that may not be meant as a key is an error. Errors quote nothing.
func ParseKeys(secret string) (keys []Key, err error) {
	lines := lineEnd.Split(secret, -1)
	for i, line := range lines {
		line = strings.TrimSpace(line)
		if i+1 < len(lines) && wraps(line, strings.TrimSpace(lines[i+1])) {
			return nil, fmt.Errorf("line %d seems to be the rest of line %d: join them, or leave an empty line if they are two keys", i+2, i+1)
		}
		if line == "" || line[0] == '#' {
			continue
		}
		key, err := parseKey(line)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", i+1, err)
		}
		keys = append(keys, key)
	}
	if keys == nil && strings.TrimSpace(secret) != "" {
		return nil, errors.New("every line is a comment, since it starts with #: " + makeOne)
	}
	return keys, nil
}

func parseKey(line string) (key Key, err error) {
	key = Key{Text: line, Bytes: []byte(line)}
	if encoded, ok := strings.CutPrefix(line, base64Prefix); ok {
		if key.Bytes, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "=")); err != nil {
			return Key{}, fmt.Errorf("is not Base64 after %q: leave only A-Z, a-z, 0-9, +, / and = there", base64Prefix)
		}
	} else if i := slices.IndexFunc(notKeys, func(s shape) bool { return s.pattern.MatchString(line) }); i >= 0 {
		return Key{}, fmt.Errorf("%s: leave only the key on its line, and start a comment with #; "+
			"if all of it is the key, write it in Base64 after %q", notKeys[i].fault, base64Prefix)
	}
	if len(key.Bytes) < minKeyBytes {
		return Key{}, fmt.Errorf("is shorter than %d bytes: %s", minKeyBytes, makeOne)
	}
	return key, nil
}

// shape is a kind of line that is not a key.
type shape struct {
	fault   string
	pattern *regexp.Regexp
}

func newShape(fault string, alternatives ...string) shape {
	return shape{fault, regexp.MustCompile(strings.Join(alternatives, "|"))}
}

const (
	// marks is a run of punctuation, and token what hex, Base64, UUIDs and names are made of.
	marks = `[^\pL\pN]*`
	token = `[\pL\pN_+/=.-]*`
	// identifier is a name as people write one, in capitals, camel case or joined words. Random text seldom starts with one.
	identifier = `(?:[A-Z]{3,}\d*|[A-Za-z][a-z]{2,}(?:[A-Z]+[a-z]{2,})*\d*|` + word + `(?:[_.-]` + word + `)+)`
	word       = `(?:[A-Z\d]+|[A-Z]?[a-z\d]+(?:[A-Z][a-z]{2,})*)`
)

// notKeys holds two rules: a key is one visible word, and its punctuation is not another format's syntax.
// A random password has punctuation all through it, so it fits one of these only by chance.
var notKeys = []shape{
	newShape("has white space inside", `[\s\pZ]`),
	newShape("has a character that is invisible or not Latin", `[^!-~¡-¬®-ſ]`),
	newShape("looks like a comment or a ruler", `^(?://|/\*|--|;|\+\+\+)`, `^`+marks+`$`),
	newShape("is in quotes or brackets", `^(?:["'].*["']|`+"`.*`"+`|<.*>|\[.*\]|\{.*\}|\(.*\))[,;:]?$`),
	newShape("looks like a placeholder", `\$\{\w.*\}`, `^\$\(.*\)$`, `\{\{.*\}\}`, `^__.*__$`, `^`+identifier+`[(\[].*[)\]]$`),
	newShape("looks like a label, a setting or a path", `^`+identifier+`[:=]`, `^[a-z\d]+://`, `^[.~]*(?:/[a-z\d_.-]+){2,}$`),
	newShape("has punctuation around it", `^[^\pL\pN_+/-]`+marks+token+marks+`$`, `^`+token+`[:,;"'\\)\]}>]`+marks+`$`),
}

var (
	base64Text = regexp.MustCompile(`^[A-Za-z0-9+/]+={0,2}$`)
	hexText    = regexp.MustCompile(`^[0-9A-Fa-f]+$`)
	// wrapWidths are where Ruby, xxd, openssl, base64, editors and terminals break a long line.
	wrapWidths = []int{60, 64, 72, 76, 80}
)

// wraps reports whether a key seems to go on in the next line, even if its first line has been commented out.
func wraps(line, next string) bool {
	line = strings.TrimLeft(line, "# \t")
	head, encoded := strings.CutPrefix(line, base64Prefix)
	head = strings.TrimSpace(head)
	full := slices.Contains(wrapWidths, len(head)) || slices.Contains(wrapWidths, len(line))
	switch {
	case !full || next == "" || strings.HasSuffix(head, "=") || !base64Text.MatchString(head+next):
		return false
	case encoded:
		return true
	case hexText.MatchString(head):
		// 64 digits are a whole key from "openssl rand -hex 32", which a rotation puts above an older one.
		return len(head) != 64 && len(next) < len(head) && hexText.MatchString(next)
	default:
		return len(next) < len(head) && !hexText.MatchString(next)
	}
}
