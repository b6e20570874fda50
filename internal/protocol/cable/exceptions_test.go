package cable

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestCable(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Cable")
}

var _ = Describe("A subscribe that keeps raising", func() {
	start := time.Now()

	It("is worth reconnecting for during a minute, and again much later", func() {
		var r exceptions
		Expect(r.persists("ann", "room", start)).To(BeFalse())
		Expect(r.persists("ann", "room", start.Add(45*time.Second))).To(BeFalse())
		Expect(r.persists("ann", "room", start.Add(61*time.Second))).To(BeTrue())
		Expect(r.persists("bo", "room", start.Add(61*time.Second))).To(BeFalse())
		Expect(r.persists("ann", "hall", start.Add(61*time.Second))).To(BeFalse())
		Expect(r.persists("ann", "room", start.Add(time.Hour))).To(BeFalse())
	})

	It("starts afresh once the app has answered it", func() {
		var r exceptions
		r.persists("ann", "room", start)
		r.forget("ann", "room")
		Expect(r.persists("ann", "room", start.Add(2*time.Minute))).To(BeFalse())
	})

	It("takes bounded memory", func() {
		var r exceptions
		for room := range 2 * mostExceptions {
			r.persists("ann", fmt.Sprint(room), start)
		}
		Expect(len(r.since)).To(BeNumerically("<=", mostExceptions))
	})
})
