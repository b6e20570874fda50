package e2e_test

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A Turbo page with the script tag, in Chromium,", onNode, func() {
	It("ends with exactly the 10,000 tokens that were streamed during a rollout", func() {
		const tokens, key = 10_000, "stream-key-of-the-page"
		app := newApp()
		app.setSecret("chat-keys", "streams", key)
		app.deploy("replicas: 2\ndrain: {window: 2s}\nauth: {streamKeySecretRef: {name: chat-keys, key: streams}}")
		old := names(app.pods())

		chromium := StartChromium()
		page := Must(chromium.Open(soon(), Must(chromium.Serve(soon(), browser.Site{
			Relay: app.serviceURL(),
			Head: `<script src="/cable/resume.js"></script>
				<script type="importmap">{"imports": {"@hotwired/turbo-rails":
					"/clients/node_modules/@hotwired/turbo-rails/app/assets/javascripts/turbo.js"}}</script>
				<script type="module">
					import "@hotwired/turbo-rails"
					// The element sets this attribute at each confirmation.
					const source = document.querySelector("turbo-cable-stream-source")
					new MutationObserver(() => source.hasAttribute("connected") && connections.textContent++)
						.observe(source, { attributeFilter: ["connected"] })
				</script>`,
			Body: `<p id="connections">0</p><p id="answer"></p>
				<turbo-cable-stream-source channel="Turbo::StreamsChannel" signed-stream-name="` + wire.Sign(key, "answer") + `">
				</turbo-cable-stream-source>`,
		}))))
		Must(page.Text(soon(), "turbo-cable-stream-source[connected]"))

		var answer strings.Builder
		sent := 0
		stream := func(count int) {
			for range min(count, tokens-sent) {
				sent++
				token := fmt.Sprintf("é%d ", sent)
				answer.WriteString(token)
				Must(app.Pool.Exec(soon(), "select tidewire.publish('answer', to_json($1::text))",
					`<turbo-stream action="append" target="answer"><template>`+token+`</template></turbo-stream>`))
			}
		}

		// Slowly until the page has moved, so that tokens flow before, during and after its absence.
		stream(1000)
		app.kubectl("rollout", "restart", "deployment/"+chat)
		Eventually(func() (string, error) {
			stream(10)
			return page.Text(soon(), "#connections")
		}).WithPolling(200 * time.Millisecond).ShouldNot(Equal("1"))
		Expect(sent).To(BeNumerically("<", tokens))
		stream(tokens)
		app.awaitReplaced(old, 2)

		Eventually(textOf(page, "#answer")).WithPolling(time.Second).Should(HaveSuffix(fmt.Sprintf("é%d ", tokens)))
		Expect(page.Text(soon(), "#answer")).To(Equal(answer.String()))
	})
})
