package cable

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = DescribeTable("A session is handed to another relay only if it would miss nothing", func(c *session, canResume bool) {
	c.welcomed.Store(true)
	Expect(c.CanResume()).To(Equal(canResume))
},
	Entry("in the extended protocol", &session{extended: true}, true),
	Entry("with resume.js", &session{resumer: &resumer{}}, true),
	Entry("with the stock client alone", &session{stock: true}, false),
	Entry("while a command runs", &session{extended: true, jobs: []job{{}}}, false),
	Entry("while its link to Rails is down", &session{resumer: &resumer{}, link: &link{}}, false),
)
