package controllers

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var (
	ctx            = context.Background()
	environment    *envtest.Environment
	adminConfig    *rest.Config
	kubeconfigFile string
	kube           client.Client
)

func TestControllers(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	SetDefaultConsistentlyDuration(time.Second)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	log.SetLogger(GinkgoLogr)
	RunSpecs(t, "Controllers")
}

var _ = SynchronizedBeforeSuite(func() []byte {
	environment = &envtest.Environment{
		BinaryAssetsDirectory:    process.InCheckout(".tools", "kubernetes", "bin"),
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
	}
	environment.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("service-cluster-ip-range", "10.96.0.0/16").
		Append("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	Must(environment.Start())
	connect(environment.KubeConfig)
	kubectl("", "apply", "--kustomize", process.InCheckout("config", "default"))
	return environment.KubeConfig
}, func(kubeconfig []byte) {
	connect(kubeconfig)
	Expect(v1alpha1.AddToScheme(scheme.Scheme)).To(Succeed())
	kube = Must(client.New(adminConfig, client.Options{}))
	Eventually(func() error { return kube.List(ctx, &v1alpha1.RealtimeClusterList{}) }).Should(Succeed())
})

var _ = SynchronizedAfterSuite(func() {}, func() { Expect(environment.Stop()).To(Succeed()) })

func connect(kubeconfig []byte) {
	kubeconfigFile = filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(os.WriteFile(kubeconfigFile, kubeconfig, 0o600)).To(Succeed())
	adminConfig = Must(clientcmd.RESTConfigFromKubeConfig(kubeconfig))
	adminConfig.QPS = -1
}

// tool runs kubectl or helm against the test's API server.
func tool(name, input string, args ...string) (string, error) {
	cmd := exec.Command(process.InCheckout(".tools", "kubernetes", "bin", name), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfigFile, "KUBECACHEDIR="+filepath.Dir(kubeconfigFile))
	cmd.Stdin = strings.NewReader(input)
	return process.Run(ctx, cmd)
}

func kubectl(input string, args ...string) string {
	GinkgoHelper()
	return Must(tool("kubectl", input, args...))
}
