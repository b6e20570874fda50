package admin_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// health is the status and body of a path on the public port.
func health(url string) string {
	response, body := RoundTrip(http.MethodGet, url, "") //nolint:bodyclose // RoundTrip has closed it.
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(body))
}

func expectDelivery(url string, db *Database) {
	GinkgoHelper()
	cable := SubscribeCable(url, wire.Options{}, wire.Public("news/today"))
	Insert(db.Pool, "news/today", "1")
	Expect(Next(cable.Frames).Message).To(MatchJSON("1"))
}

var _ = Describe("A relay outside Kubernetes", func() {
	migrating := func(settings string) relay.Options {
		return relay.Options{Config: AllPublic + settings, Env: map[string]string{"TIDEWIRE_MIGRATE": "true"}}
	}
	problem := func(reason status.Reason) OmegaMatcher {
		return HaveField("Problem", And(Not(BeNil()), HaveField("Reason", reason)))
	}

	It("answers / and /up on the public port with 200 while it is ready, and says no more", func() {
		db := EmptyDatabase()
		r := LaunchRelay(Against(db, relay.Options{Config: "drain: {window: 1h}"}))
		both := func() []string { return []string{health(r.URL + "/"), health(r.URL + "/up")} }
		Eventually(r.Status).Should(problem(status.SchemaMissing))
		Expect(both()).To(HaveEach("503 not ready"))

		Migrate(db, relay.Options{})
		Eventually(both).Should(HaveEach("200 ok"))
		head, _ := RoundTrip(http.MethodHead, r.URL+"/up", "")
		Expect(head).To(HaveHTTPStatus(http.StatusOK))

		SubscribeCable(r.URL, wire.Options{})
		Expect(r.Signal(syscall.SIGTERM)).To(Succeed())
		Eventually(both).Should(HaveEach("503 not ready"))
	})

	It("migrates, passes /up and delivers from the image's contents, with only the variables of the manual's Compose service", func() {
		db, root := EmptyDatabase(), GinkgoT().TempDir()
		archive := filepath.Join(GinkgoT().TempDir(), "image.tar")
		Must(process.Run(Within(15*time.Minute), exec.Command(process.InCheckout("hack", "image.sh"), archive)))
		image := Must(tarball.ImageFromPath(archive, nil))
		unpack := exec.Command("tar", "-x", "-C", root)
		unpack.Stdin = Must(Must(image.Layers())[0].Uncompressed())
		Expect(unpack.Run()).To(Succeed())

		var compose struct {
			Services struct {
				Tidewire struct{ Environment map[string]string }
			}
		}
		Expect(yaml.Unmarshal([]byte(Documented("without-kubernetes.md", "yaml compose")[0]), &compose)).To(Succeed())
		settings := Must(image.ConfigFile()).Config
		cmd := exec.Command(settings.Entrypoint[0], settings.Cmd...)
		cmd.Dir, cmd.Env = "/", settings.Env
		for name, value := range compose.Services.Tidewire.Environment {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		// A container would have ports of its own. The last value of a variable counts.
		addr := Must(process.FreeAddr())
		cmd.Env = append(cmd.Env, "DATABASE_URL="+db.URL(), "TIDEWIRE_LISTEN="+addr, "TIDEWIRE_ADMIN_LISTEN=127.0.0.1:0")
		inUserNamespace(cmd)
		cmd.SysProcAttr.Chroot = root
		server := StartListening(cmd, addr)

		Eventually(health).WithArguments("http://" + addr + "/up").Should(Equal("200 ok"))
		expectDelivery("http://"+addr, db)
		Expect(server.Stderr()).NotTo(ContainSubstring("ERROR"))
		Expect(server.Signal(syscall.SIGTERM)).To(Succeed())
		Expect(server.Wait(Soon())).To(BeZero())
	})

	It("listens on PORT on every interface, and refuses one that is no port", func() {
		// This relay has a network of its own, in which nothing else can reach it.
		cmd := exec.Command(string(Shared.Binary), "serve", "--admin-listen", ":0")
		cmd.Env = []string{"DATABASE_URL=postgres://nobody@127.0.0.1/none", "PORT=5000\r\n"}
		inUserNamespace(cmd)
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
		server := Must(process.Start(cmd))
		DeferCleanup(server.Stop, syscall.SIGKILL)
		Must(server.Await(Soon(), regexp.MustCompile(`"public":"(\[::\]|0\.0\.0\.0):5000"`)))

		for name, value := range map[string]string{"PORT": "tcp://web:80", "TIDEWIRE_MIGRATE": "please"} {
			Expect(RunTidewire(relay.Options{Env: map[string]string{name: value}}, "serve")).
				To(And(HaveField("ExitCode", 10), HaveField("Stderr", ContainSubstring(name+" must be"))))
		}
	})

	It("takes the variables of the manual's Kamal accessory, and waits for the app to create its table", func() {
		var deploy struct {
			Accessories struct {
				Tidewire struct {
					Env struct{ Clear map[string]string }
				}
			}
		}
		Expect(yaml.Unmarshal([]byte(Documented("without-kubernetes.md", "yaml kamal")[0]), &deploy)).To(Succeed())
		// No client connects, so the app's address is never called.
		db := EmptyDatabase()
		r := LaunchRelay(Against(db, relay.Options{Env: deploy.Accessories.Tidewire.Env.Clear}))
		Eventually(r.Status).Should(problem(status.MessagesTableMissing))
		Expect(db.Exec(Soon(), postgres.SolidCable4)).To(Succeed())
		Expect(r.WaitReady(Soon())).To(Succeed())
	})

	It("says why it may not migrate, and serves once another role has", func() {
		db := EmptyDatabase()
		role := Must(db.CreateRole(Soon()))
		options := migrating("")
		options.DatabaseURL = role.URL()
		r := LaunchRelay(options)
		Eventually(r.Status).Should(problem(status.PermissionDenied))

		Migrate(db, relay.Options{})
		Expect(db.AsSuperuser().Exec(Soon(), "grant "+db.User+" to "+role.User)).To(Succeed())
		Expect(r.WaitReady(Soon())).To(Succeed())
	})

	It("lets its database be dropped, and with --migrate recovers from the reset by itself", func() {
		db := EmptyDatabase()
		options := migrating("")
		// PgBouncer would keep connections of its own.
		options.DatabaseURL = db.URL()
		relays := StartRelays(2, db, options)
		before := SubscribeCable(relays[0].URL, wire.Options{}, wire.Public("news/today"))

		// The drop gives the relays five seconds, which a busy machine may not.
		Eventually(Shared.Postgres.Admin().Exec).WithArguments(Soon(), "drop database "+db.Name).Should(Succeed())
		Eventually(relays[0].Status).Should(problem(status.DatabaseNotFound))
		Expect(Shared.Postgres.Admin().Exec(Soon(), "create database "+db.Name+" owner "+db.User)).To(Succeed())

		Expect(Next(before.Frames).Raw).To(And(ContainSubstring(`"disconnect"`), ContainSubstring(`"reconnect":true`)))
		for _, r := range relays {
			Eventually(r.Status).Should(HaveField("Problem", BeNil()))
			expectDelivery(r.URL, db)
		}
	})
})

// inUserNamespace lets a command have other namespaces, or another root, without the spec being root.
func inUserNamespace(cmd *exec.Cmd) {
	const imageUser = 65532
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: imageUser, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: imageUser, HostID: os.Getegid(), Size: 1}},
	}
}
