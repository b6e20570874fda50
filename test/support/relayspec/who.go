package relayspec

import (
	"encoding/json"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
)

// Who is a relay's answer about who is there.
type Who struct {
	Count       int
	Subscribers []WhoSubscriber
	Complete    bool
	Missing     []string
}

type WhoSubscriber struct {
	ID, User string
	Transmit bool
}

// AskWho makes a request with PublishKey, as in AskWho(r, "GET", "/_connections").
func AskWho(r *relay.Relay, method, path string) (who Who) {
	GinkgoHelper()
	response, body := RoundTrip(method, r.URL+path, "", "Authorization", "Bearer "+PublishKey) //nolint:bodyclose // RoundTrip has closed it.
	Expect(response.StatusCode).To(Equal(http.StatusOK), body)
	Expect(json.Unmarshal([]byte(body), &who)).To(Succeed())
	return who
}
