package status_test

import (
	"errors"
	"fmt"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
)

func TestStatus(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Status")
}

var _ = Describe("Exit codes", func() {
	DescribeTable("stay what operators of other versions expect", func(reason status.Reason, code int) {
		Expect(status.ExitCode(fmt.Errorf("wrapped: %w", status.Problemf(reason, "cause")))).To(Equal(code))
		read, known := status.ReasonForExitCode(code)
		Expect(known).To(BeTrue())
		Expect(read).To(Equal(reason))
	},
		Entry(nil, status.InvalidConfig, 10), Entry(nil, status.DatabaseUnreachable, 12),
		Entry(nil, status.SchemaMissing, 19), Entry(nil, status.MigrationFailed, 23),
	)

	It("give no reason for any other failure", func() {
		for _, code := range []int{status.ExitCode(errors.New("other")), 2, 9, 137} {
			_, known := status.ReasonForExitCode(code)
			Expect(known).To(BeFalse())
		}
	})
})
