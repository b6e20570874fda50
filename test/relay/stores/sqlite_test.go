package stores_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// railsTimeout is the timeout in a new app's database.yml.
const railsTimeout = 5 * time.Second

// nativeFile is a database as the sqlite3 program uses it, with the C library that Rails has.
type nativeFile string

// command stops at the first error, such as a lock that it does not get in time.
func (f nativeFile) command(input io.Reader) *exec.Cmd {
	cmd := exec.Command("sqlite3", "-init", os.DevNull, "-bail", "-cmd", fmt.Sprint(".timeout ", railsTimeout.Milliseconds()), string(f))
	cmd.Stdin = input
	return cmd
}

func (f nativeFile) run(script string) string {
	GinkgoHelper()
	return strings.TrimSpace(Must(process.Run(Soon(), f.command(strings.NewReader(script)))))
}

// insertsOf gives text where Rails would give bytes, as people do.
func insertsOf(channel string, payloads ...string) (script string) {
	for _, payload := range payloads {
		script += fmt.Sprintf("insert into solid_cable_messages values (null, '%s', '%s', datetime(), 0);\n", channel, payload)
	}
	return script
}

func (f nativeFile) Broadcast(channel string, payloads ...string) {
	GinkgoHelper()
	f.run(insertsOf(channel, payloads...))
}

func (f nativeFile) walSize() int64 { return Must(os.Stat(string(f) + "-wal")).Size() }

const walMode = "pragma journal_mode = wal; pragma synchronous = normal;"

var _ = on(backend.SQLite, "Beside the native library", func(db *database) {
	var file nativeFile
	BeforeEach(func() { file = nativeFile(db.Path) })
	audience := func(r *relay.Relay) *ledger.Ledger {
		book := &ledger.Ledger{}
		StartSubscriber(wire.Subscription{Protocol: wire.Plain, URL: r.URL, Channels: []string{chat},
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) }})
		return book
	}

	It("relays deliver what a busy app writes, and work while it holds the write lock", func() {
		const messages = 3000
		relays := db.startRelays(3, relay.Options{Config: AllPublic})
		book := audience(relays[0])
		Eventually(file.walSize).Should(BeZero())
		file.run(walMode + insertsOf("chat", numbered(1, messages, 0)...))
		Eventually(book.Tally).WithArguments(messages).Should(BeZero())

		input, keyboard, err := os.Pipe()
		Expect(err).NotTo(HaveOccurred())
		session := Must(process.Start(file.command(input)))
		DeferCleanup(session.Stop, syscall.SIGKILL)
		DeferCleanup(keyboard.Close)
		Must(keyboard.WriteString("begin exclusive;" + insertsOf("chat", `"held"`) + "select 'locked';\n"))
		Eventually(session.Stdout).Should(ContainSubstring("locked"))
		stream := OpenStream(relays[1].URL, wire.Options{})
		Expect(stream.Subscribe(Soon(), relays[2].URL, "chat")).To(Equal(http.StatusNoContent))
		Must(keyboard.WriteString("commit;\n"))
		Expect(TakeEvents(stream, 1)).To(ConsistOf(`chat "held"`))
	})

	It("relays that publish and trim at full speed leave the app its turn, and damage nothing", func() {
		const rounds, each = 15, 100
		relays := db.startRelays(3, relay.Options{Config: AllPublic + "tuning: {retention: 2s}", Env: publishEnv})
		done := make(chan struct{})
		var flood sync.WaitGroup
		stop := sync.OnceFunc(func() {
			close(done)
			flood.Wait()
		})
		defer stop()
		for i := range 6 {
			flood.Go(func() {
				defer GinkgoRecover()
				for {
					select {
					case <-done:
						return
					default:
						post(relays[i%3], publication{"other", ledger.Payload(0, 10_000), nil})
					}
				}
			})
		}
		Eventually(func() (trimmed float64) {
			for _, r := range relays {
				trimmed += Must(r.Metric("tidewire_trimmed_total"))
			}
			return trimmed
		}).WithPolling(200 * time.Millisecond).Should(BeNumerically(">", 0))
		// Each run fails on SQLITE_BUSY. Delivery is not checked, since a relay that is short of CPU falls behind so short a retention.
		for round := range rounds {
			file.run(walMode + insertsOf("chat", numbered(round*each+1, (round+1)*each, 0)...))
		}
		stop()
		Expect(file.run("pragma integrity_check")).To(Equal("ok"))
	})

	It("a row is delivered whether it has bytes, text or a number, and trimmed whatever form its time has", func() {
		db := emptyDatabase(db.Backend)
		file := nativeFile(db.Path)
		file.run(walMode + db.SolidCable)
		insert := func(channel, payload, createdAt string) {
			file.run(fmt.Sprintf("insert into solid_cable_messages values (null, %s, %s, %s, 0)", channel, payload, createdAt))
		}
		for _, old := range []string{`'2001-01-01 00:00:00.123456'`, `'2001-01-01T00:00:00Z'`, `'2001-01-01 02:00:00+02:00'`, `978307200`, `2451910.5`} {
			insert(`'café'`, `'0'`, old)
		}
		insert(`'café'`, `'0'`, `datetime()`)
		insert(`'café'`, `'0'`, `'yesterday'`)
		r := db.startRelay(relay.Options{Config: AllPublic, Env: map[string]string{config.Variable("migrate"): "true"}})
		Eventually(db.messages).Should(Equal(2))

		reader := StartReader(wire.Transmit, r.URL, "café")
		insert(`cast('café' as blob)`, `cast('"é"' as blob)`, `datetime()`)
		insert(`'café'`, `json_object('a', 'é')`, `unixepoch()`)
		insert(`'café'`, `42`, `''`)
		reader.Expect(`"é"`, `{"a":"é"}`, `42`)
	})

	Describe("new messages flow and stale cursors are refused", func() {
		var (
			r         *relay.Relay
			witnesses *Witnesses
			other     nativeFile
		)
		remove := func(suffixes ...string) {
			for _, suffix := range suffixes {
				Expect(os.RemoveAll(db.Path + suffix)).To(Succeed())
			}
		}
		BeforeEach(func() {
			other = nativeFile(db.Path + ".other")
			r = db.startRelay(relay.Options{Config: AllPublic, Env: map[string]string{config.Variable("migrate"): "true", config.Variable("rails"): "{}"}})
			witnesses = Witness(r)
			witnesses.Read(file)
		})

		It("after the file is deleted and made again, as by db:reset", func() {
			remove("", "-wal", "-shm")
			expectProblem(r, status.MessagesTableMissing)
			witnesses.Survive(func() Broadcaster {
				file.run(walMode + db.SolidCable)
				return file
			})
		})

		It("after a copy takes its place, with the same rows and no write-ahead log", func() {
			file.run(fmt.Sprintf("vacuum into '%s'", other))
			witnesses.Survive(func() Broadcaster {
				remove("-wal", "-shm")
				Expect(os.Rename(string(other), db.Path)).To(Succeed())
				return file
			})
		})

		It("after a backup is restored into it", func() {
			other.run(walMode + db.SolidCable)
			witnesses.Survive(func() Broadcaster {
				file.run(fmt.Sprintf(".restore '%s'", other))
				return file
			})
		})

		It("after the log's file is deleted", func() {
			witnesses.Survive(func() Broadcaster {
				remove(".tidewire", ".tidewire-wal", ".tidewire-shm")
				return file
			})
		})
	})
})

var _ = Describe("A SQLite file", Label("SQLite"), func() {
	var (
		file    nativeFile
		options relay.Options
	)
	BeforeEach(func() {
		file = nativeFile(filepath.Join(GinkgoT().TempDir(), "my cable.sqlite3"))
		options = relay.Options{DatabaseURL: "sqlite3://" + strings.ReplaceAll(string(file), " ", "%20") + "?timeout=5000", Config: AllPublic}
	})
	adopt := func() {
		file.run(walMode + backend.SQLite.SolidCable)
		Expect(Shared.Binary.Migrate(Soon(), options)).To(Succeed())
	}

	It("is left as Rails made it, and its log is as private as it is", func() {
		file.run(walMode + backend.SQLite.SolidCable)
		Expect(os.Chmod(string(file), 0o600)).To(Succeed())
		schema := file.run(".schema")
		Expect(Shared.Binary.Migrate(Soon(), options)).To(Succeed())
		Expect(RunTidewire(options, "publish", "chat", "1")).To(BeZero())
		Expect(file.run(".schema")).To(Equal(schema))
		Expect(Must(os.Stat(string(file) + ".tidewire")).Mode().Perm()).To(BeEquivalentTo(0o600))
		Expect(file.run("select typeof(channel), typeof(payload), created_at from solid_cable_messages")).
			To(MatchRegexp(`^blob\|blob\|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}$`))
	})

	DescribeTable("that is moved over the old one does not get the old one's last writes", func(pause func(*relay.Relay)) {
		adopt()
		backup := file + ".backup"
		backup.run(walMode + backend.SQLite.SolidCable + insertsOf("backup", numbered(1, 50, 1000)...))
		r := StartRelaysWith(1, options)[0]
		witnesses := Witness(r)
		witnesses.Read(file)
		pause(r)
		Expect(os.Rename(string(backup), string(file))).To(Succeed())
		Eventually(r.Logs).Should(ContainSubstring("the log no longer has this relay's position"))
		Expect(file.run("pragma integrity_check; select distinct channel from solid_cable_messages")).To(Equal("ok\nbackup"))
		witnesses.Survive(func() Broadcaster { return file })
	},
		Entry("at once", func(*relay.Relay) {}),
		Entry("after a quiet second, in which the relay has emptied the write-ahead log", func(*relay.Relay) {
			Eventually(file.walSize).Should(BeZero())
		}),
	)

	It("has one log, by whatever link relays reach it", func() {
		adopt()
		link := filepath.Join(GinkgoT().TempDir(), "link")
		Expect(os.Symlink(string(file), link)).To(Succeed())
		direct := StartRelaysWith(1, options)[0]
		position := ResumePoint(file, direct)
		file.Broadcast("chat", "1")
		options.DatabaseURL = "sqlite3:" + link
		Expect(ReadFrames(ResumeWith(StartRelaysWith(1, options)[0], ResumeAfter(position)), 2)).To(Equal([]string{"1", "confirm_history"}))
	})

	DescribeTable("is refused by migrate and doctor", func(spoil func(), reason status.Reason, cause string) {
		spoil()
		result := RunTidewire(options, "migrate")
		Expect(result.Stderr).To(ContainSubstring(cause))
		Expect(result.ExitCode).To(Equal(status.ExitCode(status.Problemf(reason, ""))))
		Expect(RunTidewire(options, "doctor").Stdout).To(MatchRegexp("FIX .*" + cause))
	},
		Entry("if its ids can be used again", func() { file.run(strings.Replace(backend.SQLite.SolidCable, "AUTOINCREMENT", "", 1)) },
			status.MessagesTableUnsupported, "AUTOINCREMENT"),
		Entry("if its table is an old Solid Cable's", func() {
			file.run("create table solid_cable_messages (id integer primary key autoincrement, channel text, payload text, created_at datetime(6))")
		}, status.MessagesTableUnsupported, "Solid Cable 2 or older"),
		Entry("if it is no database", func() { Expect(os.WriteFile(string(file), []byte(strings.Repeat("text", 200)), 0o600)).To(Succeed()) },
			status.DatabaseUnsupported, "not a SQLite database"),
		Entry("if it is a folder", func() { Expect(os.Mkdir(string(file), 0o700)).To(Succeed()) }, status.DatabaseNotFound, "is not a file"),
		Entry("if its folder is missing", func() { options.DatabaseURL = "sqlite3:" + string(file) + "/below" }, status.DatabaseNotFound, "check the path"),
		Entry("if a Rails app has not made it", func() { options.Config += "rails: {}" }, status.MessagesTableMissing, "there is no file"),
	)

	It("with no write-ahead log is served in the mode that it has, and doctor warns of that", func() {
		file.run(backend.SQLite.SolidCable)
		Expect(Shared.Binary.Migrate(Soon(), options)).To(Succeed())
		ResumePoint(file, StartRelaysWith(1, options)[0])
		Expect(file.run("pragma journal_mode")).To(Equal("delete"))
		Expect(RunTidewire(options, "doctor").Stdout).To(MatchRegexp("warn +server .*PRAGMA journal_mode = WAL"))
	})
})
