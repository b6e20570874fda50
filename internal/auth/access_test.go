package auth_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
)

var _ = DescribeTable("Under a channel prefix, /events gives an anonymous client a public name", func(settings string, given bool) {
	parsed, err := config.Parse([]byte(settings))
	Expect(err).NotTo(HaveOccurred())
	_, refusal := auth.NewPolicy(&config.Settings{Config: parsed}).DecideEvents(auth.Anonymous, "news")
	Expect(refusal == nil).To(Equal(given))
},
	Entry("if $pubsub would", "{auth: {publicChannels: [news]}, rails: {channelPrefix: shop}}", true),
	Entry("if Transmit would", "{auth: {publicChannels: ['*news']}, rails: {channelPrefix: shop, cableURL: 'ws://web'}}", true),
	Entry("but not if only the app's login would", "{auth: {publicChannels: [news]}, rails: {channelPrefix: shop, cableURL: 'ws://web'}}", false),
	Entry("nor if only a token would", "{auth: {publicChannels: [news], requireJWT: true}, rails: {channelPrefix: shop}}", false),
)
