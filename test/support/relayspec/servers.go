package relayspec

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// StartListening runs a server until the spec ends, and waits until it takes connections at addr.
func StartListening(cmd *exec.Cmd, addr string) *process.Process {
	GinkgoHelper()
	server := Must(process.Start(cmd))
	DeferCleanup(server.Stop, syscall.SIGKILL)
	Expect(server.Until(Soon(), "a listener", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})).To(Succeed())
	return server
}

// StartNginx runs the contents of an http block, with "listen 80" moved to a free loopback port, and returns its URL.
func StartNginx(directives string) string {
	GinkgoHelper()
	dir, addr := GinkgoT().TempDir(), Must(process.FreeAddr())
	Expect(directives).To(ContainSubstring("listen 80;"))
	Expect(os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(`
		daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
		http {
			access_log off; client_body_temp_path b; proxy_temp_path p; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
			`+strings.ReplaceAll(directives, "listen 80;", "listen "+addr+";")+`
		}`), 0o600)).To(Succeed())
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = "/usr/sbin/nginx"
	}
	StartListening(exec.Command(program, "-e", "stderr", "-p", dir, "-c", "nginx.conf"), addr)
	return "http://" + addr
}

// RoundTrip makes one request, and returns its answer and the answer's body. Headers alternate between names and values.
func RoundTrip(method, url, body string, headers ...string) (*http.Response, string) {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(Soon(), method, url, strings.NewReader(body)))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response := Must(http.DefaultClient.Do(request))
	text := Must(io.ReadAll(response.Body))
	Expect(response.Body.Close()).To(Succeed())
	return response, string(text)
}

// Documented returns the code blocks of a page in docs/ whose opening fence has a label, such as "sql reader".
func Documented(page, label string) (blocks []string) {
	GinkgoHelper()
	text := string(Must(os.ReadFile(process.InCheckout("docs", page))))
	for _, match := range regexp.MustCompile("(?s)```"+label+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	Expect(blocks).NotTo(BeEmpty())
	return blocks
}
