package sqlite

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
)

func TestSQLite(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "SQLite")
}

var _ = DescribeTable("A URL names the file that it does in Rails", func(url, path string) {
	absolute, err := filepath.Abs(path)
	Expect(err).NotTo(HaveOccurred())
	Expect(parseURL(url)).To(Equal(absolute))
},
	EntryDescription("%[1]s is %[2]s"),
	Entry(nil, "sqlite3:storage/cable.sqlite3", "storage/cable.sqlite3"),
	Entry(nil, "sqlite3:../cable.sqlite3?pool=5&timeout=5000", "../cable.sqlite3"),
	Entry(nil, "sqlite3:/data/cable.sqlite3", "/data/cable.sqlite3"),
	Entry(nil, "sqlite3:///data/cable.sqlite3?timeout=5000#part", "/data/cable.sqlite3"),
	Entry(nil, "sqlite3:////data/cable.sqlite3", "/data/cable.sqlite3"),
	Entry(nil, "sqlite3://localhost/data/cable.sqlite3", "/data/cable.sqlite3"),
	Entry(nil, "sqlite3:///ignored?database=storage/cable.sqlite3", "storage/cable.sqlite3"),
	Entry(nil, "sqlite3:kept?database=other", "kept"),
	Entry(nil, "sqlite:cable.db", "cable.db"),
	Entry(nil, `"SQLite3:cable.db"`, "cable.db"),
	Entry(nil, "sqlite3:/my%20app/a+b%3F%25.db", "/my app/a+b?%.db"),
	Entry(nil, "sqlite3:file:cable.db?cache=shared", "cable.db"),
	Entry(nil, "sqlite3:file:///data/cable.db", "/data/cable.db"),
)

var _ = DescribeTable("A URL is refused", func(url, fault string) {
	Expect(parseURL(url)).Error().To(MatchError(ContainSubstring(fault)))
},
	EntryDescription("%[1]s %[2]s"),
	Entry(nil, "sqlite3:", "names no file"),
	Entry(nil, "sqlite3://cable.db", "names no file"),
	Entry(nil, "sqlite3:storage/", "names no file"),
	Entry(nil, "sqlite3::memory:", "in memory"),
	Entry(nil, "sqlite3:///:memory:", "in memory"),
	Entry(nil, "sqlite3://:memory:", "in memory"),
	Entry(nil, "sqlite3:file::memory:?cache=shared", "in memory"),
	Entry(nil, "sqlite3:file:name?mode=memory", "in memory"),
	Entry(nil, "sqlite3:100%.db", "cannot be decoded"),
	Entry(nil, "sqlite3:a%00b", "cannot be decoded"),
)

func FuzzParseURL(f *testing.F) {
	for _, seed := range []string{"sqlite3:a.db", "sqlite3://h/a%20b?database=c#d", `'sqlite:file::memory:'`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, url string) {
		path, err := parseURL(url)
		if err == nil && !filepath.IsAbs(path) || err != nil && status.ProblemOf(err).Reason != status.InvalidDatabaseURL {
			t.Fatalf("%q gave %q and %v", url, path, err)
		}
	})
}
