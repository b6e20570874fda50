// Package e2e_test runs the operator and the relays in pods, on a real cluster. Start it with `make test-e2e`.
//
//	app := newApp()                   // a restricted namespace, a database, and the Secret chat-db
//	app.deploy(`replicas: 3`)         // the RealtimeCluster chat, once it is Ready
//	url := app.podURL(app.relays()[0], publicPort)
//
// Specs run in parallel, so one that disturbs the operator must be Serial.
// One that needs more than the Kubernetes API must carry the label onNode.
package e2e_test

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

const (
	// patience bounds each wait. It is long because no spec asserts speed.
	patience          = 3 * time.Minute
	operatorNamespace = "tidewire-system"
	release           = "tidewire"
)

// onNode marks specs that only run on the local cluster, where the suite shares the node's network:
// it reaches pod and Service addresses, and pods reach it at nodeIP.
var onNode = Label("node")

const nodeIP = "10.244.0.1"

// What hack/e2e.sh passes.
var (
	kubeconfig = os.Getenv("E2E_KUBECONFIG")
	image      = os.Getenv("E2E_IMAGE")
	// nextImage is the same code under a later version. Only specs onNode have it.
	nextImage = os.Getenv("E2E_NEXT_IMAGE")
	isLocal   = os.Getenv("E2E_LOCAL") != ""
)

var (
	kube   client.WithWatch
	server postgres.Endpoint
	// podsPostgres is the server's address as pods reach it.
	podsPostgres string
)

func TestEndToEnd(t *testing.T) {
	if kubeconfig == "" {
		t.Fatal("E2E_KUBECONFIG is not set, and this suite never uses the current context: run make test-e2e")
	}
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(250 * time.Millisecond)
	SetDefaultConsistentlyDuration(time.Second)
	logf.SetLogger(GinkgoLogr)
	RunSpecs(t, "End to end")
}

var _ = SynchronizedBeforeSuite(func() { installOperator("--take-ownership") }, func() {
	config := Must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	config.QPS = -1
	kube = Must(client.NewWithWatch(config, client.Options{Scheme: scheme.Scheme}))

	database := Must(url.Parse(os.Getenv("E2E_DATABASE_URL")))
	password, _ := database.User.Password()
	server = postgres.Endpoint{Addr: database.Host, Password: password}
	podsPostgres = cmp.Or(os.Getenv("E2E_DATABASE_POD_ADDRESS"), database.Host)
})

// installOperator installs or upgrades the checkout's chart, and waits for it.
func installOperator(helmArgs ...string) {
	GinkgoHelper()
	values := "--values=" + process.InCheckout("test", "e2e", "testdata", "values.yaml")
	installChart(process.InCheckout("charts", "tidewire"), image, append(helmArgs, values)...)
}

func installChart(chart, image string, helmArgs ...string) {
	GinkgoHelper()
	colon := strings.LastIndex(image, ":")
	helm(append([]string{
		"upgrade", "--install", release, chart, "--namespace", operatorNamespace, "--create-namespace", "--reset-values", "--wait",
		"--set-string", "image.repository=" + image[:colon] + ",image.tag=" + image[colon+1:],
	}, helmArgs...)...)
}

// soon is a context for one step.
func soon() context.Context { return Within(patience) }

// tool is kubectl or helm, pointed at the cluster under test.
func tool(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(process.InCheckout(".tools", "kubernetes", "bin", name), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig)
	return cmd
}

// run returns the standard output of a command that must succeed.
func run(cmd *exec.Cmd) string {
	GinkgoHelper()
	return Must(process.Run(soon(), cmd))
}

func kubectl(args ...string) string {
	GinkgoHelper()
	return run(tool("kubectl", args...))
}

func helm(args ...string) string {
	GinkgoHelper()
	return run(tool("helm", args...))
}
