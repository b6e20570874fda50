package e2e_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const endRelaySessions = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE datname = current_database() AND application_name = 'tidewire'`

// reload makes a change, and waits until every relay has read the revision that follows from it.
func (a *app) reload(change func()) {
	GinkgoHelper()
	const revision = "tidewire.dev/revision"
	before, start := a.relays()[0].Annotations[revision], time.Now()
	change()
	Eventually(a.relays).Should(HaveEach(HaveField("Annotations", Not(HaveKeyWithValue(revision, before)))))
	// Pods are annotated a moment before status is written.
	Eventually(a.reading).MustPassRepeatedly(3).Should(Equal(kstatus.CurrentStatus))
	AddReportEntry("reloaded", time.Since(start).Round(100*time.Millisecond), ReportEntryVisibilityFailureOrVerbose)
}

var _ = Describe("The operator, under 1,000 connections,", onNode, Ordered, SpecPriority(1), func() {
	const auth = "auth: {publicChannels: [room], streamKeySecretRef: {name: keys, key: streams}}\n"
	const oldKey, newKey = "the-old-stream-key", "the-new-stream-key"
	var (
		app         *app
		url         string
		subscribers [1000]*wire.Subscriber
		books       [len(subscribers)]ledger.Ledger
		sent        int
	)

	tune := func(tuning string) {
		GinkgoHelper()
		app.reload(func() { app.apply(twoRelays + auth + "tuning: " + tuning) })
	}
	broadcast := func() {
		GinkgoHelper()
		sent++
		app.insert("room", ledger.Payload(sent, 0))
		Eventually(func() (sum int) {
			for i := range books {
				sum += books[i].Received()
			}
			return sum
		}).WithPolling(10 * time.Millisecond).Should(Equal(sent * len(books)))
	}
	admits := func(identifier string) bool {
		subscriber, err := wire.Subscribe(soon(), wire.Subscription{
			Protocol: wire.Extended, URL: url, Channels: []string{identifier}, OnMessage: func(string, []byte) {},
		})
		if err == nil {
			subscriber.Close()
		}
		return err == nil
	}
	signedWith := func(key string) string { return wire.Signed(wire.Sign(key, "private")) }

	BeforeAll(func() {
		app = newApp()
		// The publisher's own login must outlast the rotation.
		app.Pool = Must(pgxpool.New(context.Background(), app.DB.AsSuperuser().URL()))
		DeferCleanup(app.Pool.Close)
		app.setSecret("keys", "streams", oldKey)
		app.deploy(twoRelays + auth + "tuning: {lateCommitWindow: 1h}")
		url = app.serviceURL()

		var group errgroup.Group
		group.SetLimit(50)
		for i := range subscribers {
			group.Go(func() (err error) {
				subscribers[i], err = wire.Subscribe(soon(), wire.Subscription{
					Protocol: wire.Extended, URL: url, Channels: []string{wire.Public("room")},
					OnMessage: func(_ string, payload []byte) { books[i].RecordPayload(payload) },
				})
				return err
			})
		}
		Expect(group.Wait()).To(Succeed())
		DeferCleanup(func() {
			for _, subscriber := range subscribers {
				subscriber.Close()
			}
		})
	})

	AfterEach(func() {
		broadcast()
		for i, subscriber := range subscribers {
			Expect(subscriber.Connected()).To(BeTrue())
			Expect(subscriber.Reconnects()).To(BeEmpty())
			Expect(books[i].Tally(sent)).To(BeZero())
		}
	})

	It("changes lateCommitWindow, and reports the publisher that is then past it", func() {
		holder := Must(app.Pool.Begin(soon()))
		defer func() { _ = holder.Rollback(soon()) }()
		Must(postgres.Insert(soon(), holder, "elsewhere", "1"))
		broadcast()
		Consistently(app.condition(v1alpha1.PublisherOpen)).WithTimeout(8 * time.Second).WithPolling(time.Second).Should(BeNil())

		tune("{lateCommitWindow: 100ms}")
		Eventually(app.condition(v1alpha1.PublisherOpen)).Should(HaveField("Message", ContainSubstring("backend %d", holder.Conn().PgConn().PID())))
	})

	It("changes pollingInterval and retention", func() {
		rows := func() (count int, err error) {
			err = app.Pool.QueryRow(soon(), "SELECT count(*) FROM solid_cable_messages").Scan(&count)
			return count, err
		}
		Expect(rows()).To(Equal(sent))
		tune("{pollingInterval: 1s, retention: 10s}")

		// The first four leave at once, and each later one waits for an interval. A slow machine can only add to this.
		start := time.Now()
		for range 14 {
			broadcast()
		}
		Expect(time.Since(start)).To(BeNumerically(">", 4*time.Second))
		Eventually(rows).Should(BeNumerically("<", sent))
		tune("{}")
	})

	It("rotates the database password", func() {
		rotated := app.DB.At(podsPostgres)
		rotated.Password = rand.Text()
		app.sql(fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'", rotated.User, rotated.Password))
		app.reload(func() { app.setSecret("chat-db", "uri", rotated.URL()) })
		// From here on, only the new password can deliver.
		app.sql(endRelaySessions)
	})

	It("overlaps old and new stream keys, and keeps the last good ones when given a bad one", func() {
		app.reload(func() { app.setSecret("keys", "streams", newKey+"\n"+oldKey+"\n") })
		Expect([]bool{admits(signedWith(oldKey)), admits(signedWith(newKey))}).To(Equal([]bool{true, true}))

		app.setSecret("keys", "streams", "base64:!")
		app.expectFault("InvalidConfig", "not Base64")
		Expect(app.condition(v1alpha1.Delivering)()).To(HaveField("Status", metav1.ConditionTrue))
		Expect(admits(signedWith(oldKey))).To(BeTrue())

		app.reload(func() { app.setSecret("keys", "streams", newKey) })
		Expect([]bool{admits(signedWith(oldKey)), admits(signedWith(newKey))}).To(Equal([]bool{false, true}))
	})

	It("changes auth rules, and shows the connections in kubectl get", func() {
		Expect(admits(wire.Public("news"))).To(BeFalse())
		app.reload(func() { app.apply(twoRelays + strings.Replace(auth, "[room]", "[room, news]", 1)) })
		Expect(admits(wire.Public("news"))).To(BeTrue())
		Eventually(func() string { return app.kubectl("get", "realtimeclusters") }).Should(MatchRegexp(`chat +True +Delivering +2 +2 +1000 `))
	})
})

// selfSigned returns a certificate for the node's address, which is its own authority, and its key.
func selfSigned(name string) (certificate, key string) {
	GinkgoHelper()
	private := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(nodeIP)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", Must(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))),
		encode("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(private)))
}

var _ = Describe("The operator, with database certificates,", onNode, func() {
	It("verifies the server, presents the client's, and follows the renewal of both", func() {
		serverCert, serverKey := selfSigned("server")
		firstCert, firstKey := selfSigned("first")
		renewedCert, renewedKey := selfSigned("renewed")
		dir := GinkgoT().TempDir()
		file := func(name, contents string) string {
			Expect(os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o600)).To(Succeed())
			return filepath.Join(dir, name)
		}
		secure := Must(postgres.Start(soon(), postgres.Options{Version: 18, Settings: map[string]string{
			"ssl": "on", "ssl_cert_file": file("server.crt", serverCert), "ssl_key_file": file("server.key", serverKey),
			"ssl_ca_file": file("clients.crt", firstCert+renewedCert),
		}}))
		DeferCleanup(secure.Close)

		app := newApp()
		app.DB = Must(secure.CreateDatabase(soon()))
		admin := Must(pgx.Connect(soon(), app.DB.AsSuperuser().URL()))
		defer admin.Close(soon())
		presented := func() ([]string, error) {
			rows, _ := admin.Query(soon(), `SELECT DISTINCT client_dn FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tidewire'`)
			return pgx.CollectRows(rows, pgx.RowTo[string])
		}
		setClient := func(certificate, key string) {
			app.applyManifest(app.kubectl("create", "secret", "tls", "client", "--dry-run=client", "--output=json",
				"--cert", file("tls.crt", certificate), "--key", file("tls.key", key)))
		}

		setClient(firstCert, firstKey)
		app.setSecret("chat-db", "uri", strings.TrimSuffix(app.DB.At(exposeToPods(secure.Addr).Addr).URL(), "?sslmode=disable"))
		app.setSecret("ca", "ca.crt", firstCert)
		app.apply(`
replicas: 1
database:
  urlSecretRef: {name: chat-db, key: uri}
  tls: {caSecretRef: {name: ca, key: ca.crt}, clientCertSecretRef: {name: client}}`)
		app.expectFault("DatabaseUnreachable", "unknown authority")
		app.setSecret("ca", "ca.crt", serverCert)
		app.awaitCurrent()
		Expect(presented()).To(ConsistOf("/CN=first"))

		nextCert, nextKey := selfSigned("next server")
		app.reload(func() { setClient(renewedCert, renewedKey) })
		app.reload(func() { app.setSecret("ca", "ca.crt", serverCert+nextCert) })
		file("server.crt", nextCert)
		file("server.key", nextKey)
		Must(admin.Exec(soon(), "SELECT pg_reload_conf()"))
		app.sql(endRelaySessions)
		Eventually(presented).Should(ConsistOf("/CN=renewed"))
	})
})
