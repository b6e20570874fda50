package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"time"

	goyaml "go.yaml.in/yaml/v2"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/internal/status"
)

// Parse reads a YAML or JSON config over the defaults, and refuses any key or value it cannot use.
func Parse(file []byte) (Config, error) { return parse(file, nil) }

func parse(file []byte, overrides []override) (Config, error) {
	config := Default()
	settings, err := readDocument(file)
	if err == nil {
		for _, o := range overrides {
			settings.set(o.path, o.value)
		}
		err = decode(settings, &config)
	}
	if err == nil {
		err = config.validate()
	}
	if err == nil {
		return config, nil
	}
	for _, o := range overrides {
		if rule, named := strings.CutPrefix(err.Error(), o.path+" "); named {
			err = errors.New(o.variable + " " + rule)
		}
	}
	return Config{}, invalid(err)
}

func invalid(err error) error {
	return status.Problemf(status.InvalidConfig, "config: %s", strings.Join(strings.Fields(err.Error()), " "))
}

func readDocument(file []byte) (document, error) {
	encoded, err := yaml.YAMLToJSONStrict(file)
	if err != nil {
		if _, repeatsKey := errors.AsType[*goyaml.TypeError](err); repeatsKey {
			return nil, err
		}
		return nil, fmt.Errorf("%w (indent with plain spaces, and quote text that starts with *)", err)
	}
	if hasSecondDocument(file) {
		return nil, errors.New("the file holds more than one YAML document: remove the --- between them")
	}
	settings := document{}
	if string(encoded) != "null" {
		err = unmarshal(encoded, &settings)
	}
	return settings, err
}

func decode(settings document, config *Config) error {
	// A bare "rails:" is null, but it names a Rails app as "rails: {}" does, and must be as closed.
	if _, named := settings["rails"]; named {
		settings.set("rails", map[string]any{})
	}
	if err := sizesToBytes(settings); err != nil {
		return err
	}
	encoded, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	return unmarshal(encoded, config)
}

func unmarshal(encoded []byte, into any) error {
	unknown, err := strictjson.UnmarshalStrict(encoded, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		found := cmp.Or(yamlNames[mismatch.Value], strings.TrimPrefix(mismatch.Value, "number "))
		return fmt.Errorf("%s must be %s, not %s", cmp.Or(mismatch.Field, "the file"), describe(mismatch.Type), found)
	}
	return errors.Join(append(unknown, err)...)
}

// hasSecondDocument finds settings that the conversion would pass over in silence.
func hasSecondDocument(file []byte) bool {
	decoder := goyaml.NewDecoder(bytes.NewReader(file))
	for n := 0; ; n++ {
		var document any
		if err := decoder.Decode(&document); err != nil {
			return !errors.Is(err, io.EOF)
		}
		if n > 0 && document != nil {
			return true
		}
	}
}

var yamlNames = map[string]string{
	"object": "a mapping", "array": "a list", "string": "text", "number": "a number", "bool": "true or false",
}

func describe(wanted reflect.Type) string {
	if wanted == reflect.TypeFor[Duration]() {
		return "a duration such as 25ms, 1h30m or 1d"
	}
	return map[reflect.Kind]string{
		reflect.Struct: "a mapping", reflect.Map: "a mapping", reflect.Slice: "a list", reflect.String: "text",
		reflect.Int: "a whole number", reflect.Bool: "true or false",
	}[wanted.Kind()]
}

var (
	schemaName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,62}$`)
	tableName  = regexp.MustCompile(`^([A-Za-z_][A-Za-z0-9_]{0,62}\.)?[A-Za-z_][A-Za-z0-9_]{0,62}$`)
	className  = regexp.MustCompile(`^\p{Lu}[\p{L}\p{N}_]*(::\p{Lu}[\p{L}\p{N}_]*)*$`)
	origin     = regexp.MustCompile(`^(\*|null|file://|[A-Za-z][A-Za-z0-9+.-]*://[^/?#@\s]+/?)$`)
)

func (c *Config) validate() error {
	tuning, limits := c.Tuning, c.Limits
	faults := []error{
		c.Database.validateParts(),
		matches("database.schema", c.Database.Schema, schemaName, "a name of letters, digits and _"),
		matches("database.table", c.Database.Table, tableName, "name or schema.name, of letters, digits and _"),
		within("tuning.pollingInterval", tuning.PollingInterval.Duration, time.Millisecond, time.Minute),
		// A relay must get to read an entry before retention takes it.
		within("tuning.retention", tuning.Retention.Duration, max(time.Second, 2*tuning.PollingInterval.Duration), 3650*day),
		within("tuning.lateCommitWindow", tuning.LateCommitWindow.Duration, time.Millisecond, day),
		within("drain.delay", c.Drain.Delay.Duration, 0, time.Hour),
		within("drain.window", c.Drain.Window.Duration, 0, time.Hour),
		within("auth.historyWindow", c.Auth.HistoryWindow.Duration, 0, 3650*day),
		within("limits.connections", limits.Connections, 1, 10_000_000),
		within("limits.subscriptions", limits.Subscriptions, 1, 1_000_000),
		within("limits.commandsPerSecond", limits.CommandsPerSecond, 1, 1_000_000),
		within("limits.commandBytes", limits.CommandBytes, 1<<10, 64<<20),
		within("limits.payloadBytes", limits.PayloadBytes, 1<<10, 256<<20),
		within("limits.backlogBytes", limits.BacklogBytes, 1<<10, 1<<30),
		within("limits.totalBacklogBytes", limits.TotalBacklogBytes, limits.BacklogBytes, 1<<40),
		within("limits.replayMessages", limits.ReplayMessages, 1, 1_000_000_000),
		within("limits.appCalls", limits.AppCalls, 1, 10_000),
	}
	for _, allowed := range c.Auth.AllowedOrigins {
		faults = append(faults, matches("auth.allowedOrigins", allowed, origin, `origins such as https://app.example.com, file:// or "null" in quotes`))
	}
	if c.Auth.JWKS != nil {
		faults = append(faults, c.Auth.JWKS.check())
	}
	if c.Auth.Webhook != nil {
		faults = append(faults, httpURL("auth.webhook.url", c.Auth.Webhook.URL))
	}
	if c.UsesCable() {
		faults = append(faults, c.Rails.checkCableURL())
	}
	if c.UsesRPC() {
		faults = append(faults, httpURL("rails.rpcURL", c.Rails.RPCURL))
	}
	if c.Rails != nil {
		for _, channel := range c.Rails.RPCChannels {
			faults = append(faults, matches("rails.rpcChannels", channel, className, "class names such as ChatChannel or Admin::AuditChannel"))
		}
	}
	return cmp.Or(faults...)
}

func matches(field, value string, pattern *regexp.Regexp, wanted string) error {
	if !pattern.MatchString(value) {
		return fmt.Errorf("%s must be %s, not %q", field, wanted, value)
	}
	return nil
}

func within[T cmp.Ordered](field string, value, lowest, highest T) error {
	if value < lowest || value > highest {
		return fmt.Errorf("%s must be between %v and %v, not %v", field, lowest, highest, value)
	}
	return nil
}

func (r *Rails) checkCableURL() error {
	if r.RPCURL != "" || len(r.RPCChannels) > 0 {
		return errors.New("rails.cableURL runs every channel in the app's own Action Cable, so it excludes rails.rpcURL and rails.rpcChannels")
	}
	parsed, err := url.Parse(r.CableURL)
	if err != nil || parsed.Host == "" || parsed.Scheme != "ws" && parsed.Scheme != "wss" || strings.ContainsAny(r.CableURL, "@?#") {
		return errors.New("rails.cableURL must be a ws:// or wss:// URL with no login or query, such as ws://web/cable")
	}
	return nil
}

// check also trims the values, which are compared exactly and are often pasted.
func (j *JWKS) check() error {
	j.URL, j.Issuer, j.Audience = strings.TrimSpace(j.URL), strings.TrimSpace(j.Issuer), strings.TrimSpace(j.Audience)
	switch {
	case !isTamperProof(j.URL):
		return errors.New("auth.jwks.url must be an https:// URL, or an http:// URL on localhost: whoever can alter the keys on their way can sign any token")
	case j.Issuer == "":
		return errors.New("auth.jwks.issuer must be set, to the claim iss of the provider's tokens")
	case j.Audience == "":
		return errors.New("auth.jwks.audience must be set, to the claim aud of the tokens that are meant for this app")
	}
	return nil
}

func isTamperProof(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" {
		return false
	}
	local := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	return parsed.Scheme == "https" || parsed.Scheme == "http" && local
}

// httpURL does not quote the value, which may hold a password.
func httpURL(field, value string) error {
	parsed, err := url.Parse(value)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return fmt.Errorf("%s must be an http:// or https:// URL", field)
	}
	return nil
}
