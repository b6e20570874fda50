package browser_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tidewire/tidewire/test/support/relayspec"
)

var _ = It("sends Chromium large Turbo streams compressed, with the tag and without", func() {
	s := startSite(1, "")
	pages := []page{s.open(layout(turbo, "", "news")), s.open(layout(turbo, tag, "news"))}
	for _, p := range pages {
		Eventually(p.confirmed).Should(Equal("1"))
	}
	before, text := s.service.BytesToClients(), strings.Repeat("café,", 10_000)
	for _, each := range []string{text, "small,", text} {
		s.Broadcast("news", fmt.Sprintf("%q", `<turbo-stream action="append" target="news"><template>`+each+`</template></turbo-stream>`))
	}
	for _, p := range pages {
		Eventually(p.shows("news")).Should(Equal(text + "small," + text))
		Expect(p.Errors(Soon())).To(BeEmpty())
	}
	Expect(s.service.BytesToClients() - before).To(BeNumerically("<", len(text)/2))
})
