package e2e_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// The clone has what is committed, and runs a cluster of its own.
var _ = Describe("make demo, in a clone by git URL,", onNode, Label("slow"), Ordered, SpecPriority(2), func() {
	var (
		clone    string
		demo     *process.Process
		windows  [2]*browser.Page
		panes    = []string{"#cable", "#transmit"}
		printed  = func(pattern string) string { return regexp.MustCompile(pattern).FindStringSubmatch(demo.Stdout())[1] }
		replicas = func(page *browser.Page) (names []string) {
			for _, pane := range panes {
				names = append(names, Must(page.Text(soon(), pane+".connected .replica")))
			}
			return names
		}
		count = func(page *browser.Page, selector string) int {
			return Must(strconv.Atoi(strings.ReplaceAll(Must(page.Text(soon(), selector)), ",", "")))
		}
	)

	// shell runs a command as the user would, after pasting the line that the demo printed.
	shell := func(command string) string {
		GinkgoHelper()
		return run(exec.Command("bash", "-c", printed(`(export KUBECONFIG=.*)`)+"\n"+command))
	}

	// interrupt is Ctrl-C, which reaches the whole foreground process group.
	interrupt := func() {
		select {
		case <-demo.Exited():
		default:
			Expect(syscall.Kill(-demo.PID(), syscall.SIGINT)).To(Succeed())
			Must(demo.Wait(soon()))
		}
	}

	BeforeAll(func() {
		clone = filepath.Join(GinkgoT().TempDir(), "tidewire")
		run(exec.Command("git", "clone", "--quiet", "file://"+process.InCheckout(), clone))
		// Nothing can be downloaded from the node's network.
		for _, installed := range []string{".tools", "hack/demo/node_modules"} {
			Expect(os.Symlink(process.InCheckout(installed), filepath.Join(clone, installed))).To(Succeed())
		}

		cmd := exec.Command("make", "--directory", clone, "demo")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
		demo = Must(process.Start(cmd))
		DeferCleanup(interrupt)
		Eventually(func() string {
			Expect(demo.Exited()).NotTo(BeClosed(), demo.Stdout()+demo.Stderr())
			return demo.Stdout()
		}).WithTimeout(10 * time.Minute).Should(ContainSubstring("Ctrl-C"))

		chromium := StartChromium()
		for i := range windows {
			windows[i] = Must(chromium.Open(soon(), printed(`Page: +(\S+)`)))
			for _, pane := range panes {
				Must(windows[i].Text(soon(), pane+" .received.nonzero"))
			}
		}
	})

	It("shows a message from one window in another, served by different replicas", func() {
		pods := strings.Fields(shell("kubectl get pods --output=jsonpath={.items[*].metadata.name}"))
		first, second := replicas(windows[0]), replicas(windows[1])
		Expect(append(first, second...)).To(HaveEach(BeElementOf(pods)))
		Expect(first[0]).NotTo(BeElementOf(first[1], second[0]))
		Expect(first[1]).NotTo(Equal(second[1]))

		for i, text := range []string{"Hello from the other window", "Hello back. Even <b>markup</b> stays text."} {
			Expect(windows[1-i].Fill(soon(), panes[i]+" input", text)).To(Succeed())
			Expect(windows[1-i].Press(soon(), panes[i]+" input", "Enter")).To(Succeed())
			for _, pane := range panes {
				Eventually(textOf(windows[i], pane+" .messages")).Should(HaveSuffix(text))
			}
		}
		Expect(windows[0].Errors(soon())).To(BeEmpty())
	})

	It("serves the console", func() {
		response := Must(http.Get(printed(`Console: +(\S+)`)))
		defer response.Body.Close()
		Expect(response).To(HaveHTTPStatus(http.StatusOK))
		Expect(io.ReadAll(response.Body)).To(ContainSubstring("<title>"))
	})

	It("keeps its token stream whole through the rollout restart that it suggests", func() {
		page, old := windows[0], append(replicas(windows[0]), replicas(windows[1])...)
		shell(printed(`(kubectl rollout .*)`))
		Eventually(replicas).WithArguments(page).ShouldNot(ContainElement(BeElementOf(old)))

		moved := replicas(page)
		Expect(moved[0]).NotTo(Equal(moved[1]))

		for _, pane := range panes {
			Eventually(count).WithArguments(page, pane+" .received").Should(BeNumerically(">", count(page, pane+" .received")+20))
			Expect(count(page, pane+" .reconnects")).To(BeNumerically(">", 0))
			Expect(count(page, pane+" .lost")).To(BeZero())
			Expect(count(page, pane+" .duplicated")).To(BeZero())
		}
		Expect(page.Screenshot(soon(), process.InCheckout(".run", "demo.png"))).To(Succeed())
	})

	It("would show a lost or duplicated token", func() {
		psql := exec.Command(filepath.Join(clone, "hack", "cluster.sh"), "exec", process.InCheckout(".tools", "postgres-18", "bin", "psql"),
			strings.TrimSpace(string(Must(os.ReadFile(filepath.Join(clone, ".run", "demo", "database-url"))))),
			"--command", `select tidewire.publish('demo/tokens', '{"n": 100000, "text": ""}') from generate_series(1, 2)`)
		psql.Env = append(os.Environ(), "CLUSTER=demo")
		run(psql)

		for _, pane := range panes {
			Eventually(textOf(windows[0], pane+" .duplicated")).Should(Equal("1"))
			Expect(count(windows[0], pane+" .lost")).To(BeNumerically(">", 0))
		}
	})

	It("stops everything on Ctrl-C", func() {
		state := filepath.Join(clone, ".run", "demo")
		node := "/proc/" + strings.TrimSpace(string(Must(os.ReadFile(filepath.Join(state, "pid")))))
		cgroups := strings.Fields(string(Must(os.ReadFile(filepath.Join(state, "cgroups")))))

		interrupt()

		Eventually(node).ShouldNot(BeADirectory())
		Expect(cgroups).To(HaveEach(Not(BeADirectory())))
		Expect(net.Dial("tcp", printed(`Page: +http://(\S+)`))).Error().To(MatchError(syscall.ECONNREFUSED))
	})
})
