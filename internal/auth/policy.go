// Package auth decides who may read what. Everything is closed unless a key, a pattern or the app opens it.
package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tidewire/tidewire/internal/auth/jwks"
	"github.com/tidewire/tidewire/internal/config"
)

// Policy is the settings, with their patterns compiled.
type Policy struct {
	*config.Settings
	// ProviderKeys is needed with auth.jwks. It passes from each policy to the next.
	ProviderKeys *jwks.Cache

	public, whisper, presence, watched, origins *regexp.Regexp
	rpcChannels                                 map[string]bool
	// replaced holds the policies that were in force before this one, the latest first.
	replaced []*Policy
}

const rememberedPolicies = 16

// NewPolicy compiles settings.
func NewPolicy(settings *config.Settings) *Policy {
	p := &Policy{
		Settings: settings,
		public:   anyOf(settings.Auth.PublicChannels, channelPattern),
		whisper:  anyOf(settings.Auth.WhisperChannels, channelPattern),
		origins:  anyOf(settings.Auth.AllowedOrigins, originPattern),
		watched:  anyOf(settings.Watch.Channels, channelPattern),
		presence: anyOf(settings.Auth.PresenceChannels, channelPattern),
	}
	if settings.UsesRPC() {
		p.rpcChannels = map[string]bool{}
		for _, channel := range settings.Rails.RPCChannels {
			p.rpcChannels[channel] = true
		}
	}
	return p
}

// ReplacedBy compiles the settings that take over from p.
func (p *Policy) ReplacedBy(settings *config.Settings) *Policy {
	next, previous := NewPolicy(settings), *p
	next.ProviderKeys, previous.replaced = p.ProviderKeys, nil
	next.replaced = append([]*Policy{&previous}, p.replaced[:min(len(p.replaced), rememberedPolicies-1)]...)
	return next
}

// anyOf returns nil, which matches nothing, for no patterns.
func anyOf(patterns []string, translate func(string) string) *regexp.Regexp {
	if len(patterns) == 0 {
		return nil
	}
	expressions := make([]string, len(patterns))
	for i, pattern := range patterns {
		expressions[i] = translate(strings.TrimSpace(pattern))
	}
	return regexp.MustCompile(`^(?s:` + strings.Join(expressions, "|") + `)$`)
}

func matches(patterns *regexp.Regexp, text string) bool {
	return patterns != nil && patterns.MatchString(text)
}

var parameter = regexp.MustCompile(`/:\w+`)

// channelPattern reads * as any text and, as Transmit does, /:name as one segment.
func channelPattern(pattern string) string {
	return parameter.ReplaceAllString(strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`), `/[^/]+`)
}

// IsInternal reports whether a channel carries commands, under any prefix. No client may read it.
func IsInternal(channel string) bool {
	return strings.HasPrefix(channel, "action_cable/") || strings.Contains(channel, ":action_cable/") ||
		strings.HasPrefix(channel, "$$")
}

// IsPublic reports whether anyone may read a channel.
func (p *Policy) IsPublic(channel string) bool { return matches(p.public, channel) }

// StreamChannel returns the channel that an Action Cable stream is stored under.
func (p *Policy) StreamChannel(stream string) string {
	if p.Rails == nil || p.Rails.ChannelPrefix == "" {
		return stream
	}
	return p.Rails.ChannelPrefix + ":" + stream
}

// AllowsPublishing reports whether a request bears a publish key.
func (p *Policy) AllowsPublishing(request *http.Request) bool {
	// Hashing first hides the key's length too.
	given := sha256.Sum256([]byte(Bearer(request)))
	return slices.ContainsFunc(p.PublishKeys, func(key config.Key) bool {
		wanted := sha256.Sum256([]byte(key.Text))
		return subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
	})
}
