package config_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	hexKey     = "9f2c4e7a1b8d3f60c5a9e2d47b1f8c3065de9a4b7c2f1e8d3a6b5c4f7e0d9a21"
	base64Key  = "q7Zk+3vXw1Lr/8TnYb5Hc0JmPd2SgUe9AfRi4OxVt6E="
	password   = `k7$Qz!m2^Vx&9(Lp=4w#Tr`
	rawKey     = "\xff\nsixteen bytes!"
	encodedKey = "base64:/wpzaXh0ZWVuIGJ5dGVzIQ=="
)

// longKey is 64 bytes in Base64, as long as the key that Turbo derives.
var longKey = base64Key[:43] + base64Key[:42] + "A=="

func wrap(text string, width int) string { return text[:width] + "\n" + text[width:] }

func plainKeys(lines ...string) (keys []config.Key) {
	for _, line := range lines {
		keys = append(keys, config.Key{Text: line, Bytes: []byte(line)})
	}
	return keys
}

var _ = Describe("A file of keys", func() {
	BeforeEach(clearSecrets)
	load := func(contents string) (*config.Settings, error) {
		GinkgoT().Setenv(config.StreamKeyVar+config.FileSuffix, saved(contents))
		return config.Load("")
	}

	DescribeTable("gives the same keys however it was saved", func(contents string) {
		Expect(load(contents)).To(HaveField("StreamKeys", append(plainKeys(hexKey), config.Key{Text: encodedKey, Bytes: []byte(rawKey)})))
	},
		Entry("without a last newline", hexKey+"\n"+encodedKey),
		Entry("with CRLF", hexKey+"\r\n"+encodedKey+"\r\n"),
		Entry("with CR", hexKey+"\r"+encodedKey+"\r"),
		Entry("with blank lines and spaces", "\n  "+hexKey+" \n\n\t"+encodedKey+"\u00a0\n\n"),
		Entry("with a byte order mark", "\ufeff"+hexKey+"\n"+encodedKey+"\n"),
		Entry("in UTF-16, as PowerShell writes", "\xff\xfe"+strings.Join(strings.Split(hexKey+"\r\n"+encodedKey+"\r\n", ""), "\x00")+"\x00"),
		Entry("with comments", "\ufeff# rotated in January\n"+hexKey+"\n  #the-old-one-follows\n################\n"+encodedKey),
		Entry("with a comment in Latin-1", "# cl\xe9 de production\n"+hexKey+"\n"+encodedKey),
		Entry("with keys commented out", "#"+base64Key+"\n# "+hexKey+"\n"+hexKey+"\n"+encodedKey),
	)

	DescribeTable("takes real keys as they are", func(lines ...string) {
		Expect(load(strings.Join(lines, "\n"))).To(HaveField("StreamKeys", plainKeys(lines...)))
	},
		Entry("of 16 bytes", hexKey[:16]),
		Entry("in hex, above others as in a rotation", hexKey+hexKey, hexKey, strings.ToUpper(hexKey), hexKey[:32]),
		Entry("in Base64", base64Key, longKey, "/"+base64Key[1:], "+"+base64Key[1:], longKey[:64], longKey[1:65], hexKey[:32]),
		Entry("in Base64 for URLs", "-7Zk_3vXw1Lr-8TnYb5Hc0==", "_7Zk_3vXw1Lr-8TnYb5Hc0"),
		Entry("in Base32", "JBSWY3DPEHPK3PXPJBSWY3DPEH======"),
		Entry("as a UUID", "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"),
		Entry("as passwords", password, "$"+password, "["+password, password+":", `x"9'{Lq;2//Zr#7--`, "MyLongSecretPassw0rd!", "größer£als§16Bytes"),
		Entry("as joined words", "correct-horse-battery-staple", "app_live_4eC39HqLyjWD"),
	)

	It("allows a space after base64:", func() {
		Expect(load(strings.Replace(encodedKey, ":", ": ", 1))).To(HaveField("StreamKeys", ConsistOf(HaveField("Bytes", []byte(rawKey)))))
	})

	DescribeTable("refuses few of the keys that generators make", func(generate func(random []byte) string, mostRefused int) {
		source, random, refused := rand.NewChaCha8([32]byte{}), make([]byte, 32), 0
		for range 2000 {
			_, _ = source.Read(random)
			if _, err := config.ParseKeys(generate(random)); err != nil {
				refused++
			}
		}
		Expect(refused).To(BeNumerically("<=", mostRefused))
	},
		Entry("none in hex", hex.EncodeToString, 0),
		Entry("none after base64:", func(random []byte) string { return "base64:" + base64.StdEncoding.EncodeToString(random) }, 0),
		Entry("at most 0.1% in bare Base64", base64.StdEncoding.EncodeToString, 2),
		Entry("at most 4% of passwords that use all punctuation", func(random []byte) string {
			for i := range random {
				random[i] = '!' + random[i]%94
			}
			return string(random)
		}, 80),
	)

	DescribeTable("names a line that was not meant as a key, with a remedy and without its text", func(fault string, lines ...string) {
		for _, line := range lines {
			_, err := load("\r\n# keys\r\n" + line + "\r\n" + hexKey)
			Expect(err).To(Equal(status.Problemf(status.InvalidConfig, "TIDEWIRE_STREAM_KEY: line 3 %s: leave only the key on its line, "+
				`and start a comment with #; if all of it is the key, write it in Base64 after "base64:"`, fault)), line)
		}
	},
		EntryDescription("one that %[1]s"),
		Entry(nil, "has white space inside",
			hexKey+" # the new one", hexKey+"\t"+hexKey, "- "+hexKey, "key: "+hexKey, "export KEY="+hexKey, "old\u00a0production\u00a0key",
			"DEPRECATION WARNING: to_time will always preserve the timezone", "Running via Spring preloader in process 4242",
			"-----BEGIN PRIVATE KEY-----", `<%= ENV["STREAM_KEY"] %>`, "{{ .Values.streamKey }}", "$(openssl rand -hex 32)", "// the old key"),
		Entry(nil, "has a character that is invisible or not Latin",
			hexKey+"\u200b", "\ufeff"+hexKey, "\ufeff#commented-out-key", hexKey+"\u00ad", hexKey+"\x00", "\x1b[32m"+hexKey+"\x1b[0m",
			strings.Repeat("\u3164", 16), "raw\xff\x80"+hexKey, "“"+hexKey+"”", "────────────────", "本番環境のストリームキー"),
		Entry(nil, "looks like a comment or a ruler",
			"----------------", "================", "________________", "-=-=-=-=-=-=-=-=", "****************", "---", "+++production-keys+++",
			"//"+hexKey, ";"+password, "--"+hexKey, "/*"+hexKey+"*/"),
		Entry(nil, "is in quotes or brackets",
			`"`+hexKey+`"`, "'"+password+"'", "`"+hexKey+"`", `"`+encodedKey+`",`, `"key":"`+hexKey+`"`, `{"key":"`+hexKey+`"}`,
			"[production-keys]", "<your-key-here>", `<%=ENV["STREAM_KEY"]%>`, "{{.Values.streamKey}}", "<!--"+hexKey+"-->", "(rotated-in-january)"),
		Entry(nil, "looks like a placeholder",
			"${STREAM_KEY}", "${STREAM_KEY:-change-me}", "production-${STREAM_KEY}", "$(STREAM_KEY_VALUE)", "${{secrets.STREAM_KEY}}",
			"__TIDEWIRE_STREAM_KEY__", `ENV["TIDEWIRE_STREAM_KEY"]`, `ENV.fetch("STREAM_KEY")`),
		Entry(nil, "looks like a label, a setting or a path",
			"production_stream_key:", "productionStreamKey:", "rotated-2026-01-01:", "TIDEWIRE_STREAM_KEY=", "TIDEWIRE_STREAM_KEY="+hexKey,
			"K8S_KEY="+password, "key="+hexKey, "Base64:"+base64Key, "https://wiki.example.com/keys", "op://vault/tidewire/key", "/run/secrets/stream_key"),
		Entry(nil, "has punctuation around it",
			"$TIDEWIRE_STREAM_KEY", "%TIDEWIRE_STREAM_KEY%", "@@TIDEWIRE_STREAM_KEY@@", "=====production=====", "**production-keys**",
			"!"+hexKey, `"`+hexKey, hexKey+`"`, hexKey+",", hexKey+`\`, "clé_de_production:"),
	)

	DescribeTable("names the tail of a wrapped key", func(contents string) {
		Expect(load(contents)).Error().To(MatchError(
			"TIDEWIRE_STREAM_KEY: line 2 seems to be the rest of line 1: join them, or leave an empty line if they are two keys"))
	},
		Entry("from Ruby", "base64:"+wrap(longKey, 60)),
		Entry("from openssl", "base64: "+wrap(longKey, 64)),
		Entry("from base64", "base64:"+wrap(longKey, 76)),
		Entry("from a terminal", wrap("base64:"+longKey, 72)),
		Entry("without base64:", wrap(longKey, 64)),
		Entry("with CRLF and an indent", longKey[:64]+" \r\n  "+longKey[64:]),
		Entry("whose head is commented out", "# base64:"+wrap(longKey, 60)),
		Entry("in hex from xxd", wrap(hexKey+hexKey[:32], 60)),
		Entry("in hex from a terminal", wrap(hexKey+hexKey, 80)),
	)

	It("takes such lines as two keys once an empty line parts them", func() {
		Expect(load(longKey[:64] + "\n\n" + base64Key)).To(HaveField("StreamKeys", plainKeys(longKey[:64], base64Key)))
	})

	DescribeTable("is refused when it holds no usable key", func(contents, cause string) {
		Expect(load(contents)).Error().To(MatchError(And(HavePrefix(config.StreamKeyVar), ContainSubstring(cause), Not(ContainSubstring("hush")))))
	},
		Entry("empty", " \n", "is empty"),
		Entry("only comments", "# keys\n#hush-hush-hush-hush\n", "every line is a comment"),
		Entry("bad Base64", hexKey+"\nbase64:hush!", "line 2 is not Base64"),
		Entry("a comment after Base64", encodedKey+" # hush", "line 1 is not Base64"),
		Entry("nothing after base64:", "base64:\n"+base64Key, "line 1 is shorter than 16 bytes"),
		Entry("far too long", strings.Repeat("hush", 100_000), "is larger than"),
	)

	DescribeTable("refuses a key of 15 bytes", func(name string) {
		for _, short := range []string{hexKey[:15], "base64:" + base64Key[:20]} {
			GinkgoT().Setenv(name, hexKey+"\n"+short)
			Expect(config.Load("")).Error().To(MatchError(name + `: line 2 is shorter than 16 bytes: make a key with "openssl rand -hex 32"`))
		}
	},
		EntryDescription("in %s"),
		Entry(nil, config.StreamKeyVar), Entry(nil, config.PublishKeyVar), Entry(nil, config.RPCKeyVar), Entry(nil, config.JWTKeyVar),
	)
})

func FuzzParseKeys(f *testing.F) {
	f.Add("# new\r\n" + hexKey + "\r\n\r\n" + encodedKey + "\r" + password)
	f.Add("base64:" + wrap(longKey, 60))
	f.Add("[production-keys]\nKEY=${STREAM_KEY}\n")
	oneLine := regexp.MustCompile(`^(line \d+|every line) [ -~]+$`)
	f.Fuzz(func(t *testing.T, secret string) {
		keys, err := config.ParseKeys(secret)
		if err != nil {
			if !oneLine.MatchString(err.Error()) {
				t.Fatalf("not one line that names the place: %q", err)
			}
			return
		}
		var rewritten strings.Builder
		for _, key := range keys {
			hidden := strings.ContainsFunc(key.Text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
			if len(key.Bytes) < 16 || key.Text[0] == '#' || hidden && !strings.HasPrefix(key.Text, "base64:") {
				t.Fatalf("accepted %q", key.Text)
			}
			fmt.Fprintf(&rewritten, "#%s\r\n\r\n %s\r\n", key.Text, key.Text)
		}
		again, err := config.ParseKeys(rewritten.String())
		if err != nil || !slices.EqualFunc(keys, again, func(a, b config.Key) bool { return string(a.Bytes) == string(b.Bytes) }) {
			t.Fatalf("comments and empty lines changed %q to %q, %v", keys, again, err)
		}
	})
}
