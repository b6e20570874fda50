package railsapp_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/railsapp"
)

func TestRailsApp(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Rails stand-in")
}

// The recording is of relays calling anycable-rails 1.6.2 on Rails 7.2.3, in an app with the same channel in Ruby.
var _ = It("answers each recorded call as the real gem did", func() {
	app := railsapp.Start(func(string, string) {})
	DeferCleanup(app.Close)
	recording, err := os.ReadFile("testdata/anycable-rails.jsonl")
	Expect(err).NotTo(HaveOccurred())
	Expect(recording).NotTo(BeEmpty())

	for line := range bytes.Lines(recording) {
		var call struct {
			Method          string
			Request, Answer json.RawMessage
		}
		Expect(json.Unmarshal(line, &call)).To(Succeed())
		request, err := http.NewRequest(http.MethodPost, app.URL+"/"+call.Method, bytes.NewReader(call.Request))
		Expect(err).NotTo(HaveOccurred())
		request.Header = http.Header{"Authorization": {"Bearer " + railsapp.Key}, "X-Forwarded-Proto": {"https"}}
		response, err := http.DefaultClient.Do(request)
		Expect(err).NotTo(HaveOccurred())
		Expect(io.ReadAll(response.Body)).To(MatchJSON(call.Answer), string(call.Request))
		Expect(response.Body.Close()).To(Succeed())
	}
})
