package stores_test

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = It("The README's quick start shows a message in a browser, opens nothing else, and leaves nothing behind", Label("SQLite"), func() {
	Expect(os.ReadFile(process.InCheckout("README.md"))).To(ContainSubstring("\ngo run ./cmd/tidewire quickstart\n"))
	temporary := GinkgoT().TempDir()
	// It must not use what a shell has for an app.
	quickstart := StartTidewire(relay.Options{DatabaseURL: "sqlite3:" + temporary + "/app.sqlite3", Env: map[string]string{
		"TMPDIR": temporary, config.Variable("auth.publicChannels"): "*", config.PublishKeyVar: publishKey,
	}}, "quickstart", "--port", "0")
	var printed []string
	Eventually(func() []string {
		printed = regexp.MustCompile(`Open ((http://127\.0\.0\.1:(\d+))\S+) (?s:.*)\n +(DATABASE_URL=.*)\n`).FindStringSubmatch(quickstart.Stdout())
		return printed
	}).ShouldNot(BeEmpty())
	address, origin, port, publish := printed[1], printed[2], printed[3], printed[4]

	page := Must(StartChromium().Open(Soon(), address))
	Eventually(page.Text).WithArguments(Soon(), "#messages").Should(ContainSubstring("Hello at "))
	Must(process.Run(Soon(), exec.Command("sh", "-c", publish)))
	Eventually(page.Text).WithArguments(Soon(), "#messages").Should(ContainSubstring("Hello from the shell"))
	Expect(page.Errors(Soon())).To(BeEmpty())

	private, _ := RoundTrip(http.MethodGet, origin+"/events?stream=other", "")
	Expect(private.StatusCode).To(Equal(http.StatusForbidden))
	publishing, _ := RoundTrip(http.MethodPost, origin+"/_broadcast", "[]", "Authorization", "Bearer "+publishKey)
	Expect(publishing.StatusCode).To(Equal(http.StatusNotFound))
	Expect(RunTidewire(relay.Options{}, "quickstart", "--port", port).Stderr).To(ContainSubstring("choose another with --port"))

	Expect(quickstart.Signal(syscall.SIGINT)).To(Succeed())
	Expect(quickstart.Wait(Soon())).To(BeZero())
	Expect(os.ReadDir(temporary)).To(BeEmpty())
})
