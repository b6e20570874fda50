package config_test

import (
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

func saved(contents string) string {
	path := filepath.Join(GinkgoT().TempDir(), "secret")
	Expect(os.WriteFile(path, []byte(contents), 0o600)).To(Succeed())
	return path
}

func clearSecrets() {
	for _, name := range []string{config.DatabaseURLVar, config.StreamKeyVar, config.PublishKeyVar, config.RPCKeyVar, config.JWTKeyVar} {
		GinkgoT().Setenv(name, "")
		GinkgoT().Setenv(name+config.FileSuffix, "")
	}
}

var _ = Describe("Secrets", func() {
	BeforeEach(clearSecrets)

	It("come from a variable too, but not from both", func() {
		GinkgoT().Setenv(config.DatabaseURLVar, "\ufeffpostgres://host/db\n")
		Expect(config.Load("")).To(HaveField("DatabaseURL", "postgres://host/db"))
		GinkgoT().Setenv(config.DatabaseURLVar+config.FileSuffix, saved("postgres://other/db"))
		Expect(config.Load("")).Error().To(MatchError("both DATABASE_URL and DATABASE_URL_FILE are set: unset one"))
	})

	It("are not quoted when put where a file's name belongs, though a missing config is named", func() {
		missing := filepath.Join(GinkgoT().TempDir(), "missing")
		Expect(config.Load(missing)).Error().To(MatchError("config: open " + missing + ": no such file or directory"))
		GinkgoT().Setenv(config.DatabaseURLVar+config.FileSuffix, "postgres://me:hush@host/db")
		Expect(config.Load("")).Error().To(MatchError("DATABASE_URL_FILE: the file that it names cannot be read: no such file or directory"))
	})

	It("last through a reload when they came from a pipe", func() {
		reader, writer, err := os.Pipe()
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(reader.Close)
		Expect(writer.WriteString("postgres://host/db")).NotTo(BeZero())
		Expect(writer.Close()).To(Succeed())
		pipe := filepath.Join(GinkgoT().TempDir(), "pipe")
		Expect(os.Symlink(fmt.Sprint("/dev/fd/", reader.Fd()), pipe)).To(Succeed())
		GinkgoT().Setenv(config.DatabaseURLVar+config.FileSuffix, pipe)
		for range 2 {
			Expect(config.Load("")).To(HaveField("DatabaseURL", "postgres://host/db"))
		}
	})
})

var _ = Describe("A stream key", func() {
	BeforeEach(func() {
		clearSecrets()
		GinkgoT().Setenv(config.StreamKeyVar, hexKey)
	})

	DescribeTable("is refused, with both remedies, beside a Rails app that cannot be asked", func(file string) {
		_, err := config.Load(saved(file))
		Expect(err).To(MatchError(And(ContainSubstring("set rails.rpcURL"), ContainSubstring("set rails.trustSignatures: true"))))
		Expect(err).To(HaveField("Reason", status.InvalidConfig))

		GinkgoT().Setenv(config.StreamKeyVar, "")
		Expect(config.Load(saved(file))).To(HaveField("StreamKeys", BeEmpty()))
	},
		EntryDescription("%q"),
		Entry(nil, "rails: {}"),
		Entry(nil, "rails:\n"),
		Entry(nil, "rails:\n  # channelPrefix: shop\n"),
		Entry(nil, "rails: {channelPrefix: shop}"),
		Entry(nil, "rails: {trustSignatures: false, rpcURL: ''}"),
		Entry(nil, "rails: {}\nauth: {requireJWT: true}"),
	)

	DescribeTable("is otherwise accepted", func(file string, trusted bool) {
		settings, err := config.Load(saved(file))
		Expect(err).NotTo(HaveOccurred())
		Expect(settings.TrustsSignatures()).To(Equal(trusted))
	},
		EntryDescription("%q, trusting signatures: %t"),
		Entry(nil, "", true),
		Entry(nil, "rails: {trustSignatures: true}", true),
		Entry(nil, "rails: {rpcURL: 'http://web/_anycable'}", false),
		Entry(nil, "rails: {rpcURL: 'http://web/_anycable', trustSignatures: true}", true),
	)
})
