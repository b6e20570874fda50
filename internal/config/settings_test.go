package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

var _ = Describe("Secrets", func() {
	saved := func(contents string) string {
		path := filepath.Join(GinkgoT().TempDir(), "secret")
		Expect(os.WriteFile(path, []byte(contents), 0o600)).To(Succeed())
		return path
	}
	loadKeys := func(contents string) (*config.Settings, error) {
		GinkgoT().Setenv(config.StreamKeyVar+config.FileSuffix, saved(contents))
		return config.Load("")
	}
	BeforeEach(func() {
		for _, name := range []string{config.StreamKeyVar, config.DatabaseURLVar} {
			GinkgoT().Setenv(name, "")
			GinkgoT().Setenv(name+config.FileSuffix, "")
		}
	})

	DescribeTable("are the same keys however the file was saved", func(contents string) {
		Expect(loadKeys(contents)).To(HaveField("StreamKeys", []config.Key{
			{Text: "a b", Bytes: []byte("a b")}, {Text: "base64:/wo=", Bytes: []byte("\xff\n")},
		}))
	},
		Entry("without a last newline", "a b\nbase64:/wo="),
		Entry("with CRLF", "a b\r\nbase64:/wo=\r\n"),
		Entry("with CR", "a b\rbase64:/wo=\r"),
		Entry("with blank lines and spaces", "\n  a b \n\n\tbase64:/wo=\n\n"),
		Entry("with a byte order mark", "\ufeffa b\nbase64:/wo=\n"),
		Entry("in UTF-16, as PowerShell writes", "\xff\xfe"+strings.Join(strings.Split("a b\r\nbase64:/wo=\r\n", ""), "\x00")+"\x00"),
	)

	DescribeTable("are refused, and not quoted, when they cannot be keys", func(contents, cause string) {
		_, err := loadKeys(contents)
		Expect(err).To(MatchError(And(HavePrefix(config.StreamKeyVar), ContainSubstring(cause), Not(ContainSubstring("hush")))))
		Expect(err).To(HaveField("Reason", status.InvalidConfig))
	},
		Entry("empty", " \n", "is empty"),
		Entry("bad Base64", "first\nbase64:hush!", "key 2 is not Base64"),
		Entry("nothing after base64:", "base64:", "key 1 is not Base64"),
		Entry("raw bytes", "hush\xff\n\x80", "is not text"),
		Entry("wrapped Base64", "base64:"+strings.Repeat("hush", 19)+"\nhushhushhQ==\n", "over two lines"),
		Entry("far too long", strings.Repeat("hush", 100_000), "is larger than"),
	)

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
