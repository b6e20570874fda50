package access_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = It("holds to the table of the app's routes in docs/security.md", func() {
	db := NewDatabase()
	keyed, keyless := StartRelay(db, RailsOptions(AllPublic)), StartRelay(db, relay.Options{Config: AllPublic})
	stream := OpenStream(keyed.URL, wire.Options{UID: "ann"}, "chat")
	page := string(Must(os.ReadFile(process.InCheckout("docs", "security.md"))))
	rows := regexp.MustCompile("(?m)^\\| `([A-Z]+) (/_\\w+)` \\| (.*) \\|$").FindAllStringSubmatch(page, -1)
	Expect(rows).To(HaveLen(4))
	status := func(row []string, r *relay.Relay, bearer string) string {
		response, _ := RoundTrip(row[1], r.URL+row[2]+"?channel=chat&id=ann", `{"stream":"other","data":"1"}`, "Authorization", "Bearer "+bearer)
		return fmt.Sprint(response.StatusCode)
	}

	var refused []string
	for _, row := range rows {
		refused = append(refused, strings.Join([]string{
			status(row, keyless, ""), status(row, keyed, ""), status(row, keyed, StreamKey), status(row, keyed, Token(JWTKey, "1", time.Hour)),
		}, " | "))
	}
	Insert(db.Pool, "chat", `"still here"`)
	Expect(TakeEvents(stream, 1)).To(Equal([]string{`chat "still here"`}))
	for i, row := range rows {
		Expect(refused[i]+" | "+status(row, keyed, PublishKey)).To(Equal(row[3]), row[0])
	}
})
