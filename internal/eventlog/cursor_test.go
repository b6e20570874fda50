package eventlog

import (
	"math"
	"testing"
)

func FuzzParseCursor(f *testing.F) {
	for _, text := range []string{"", ".", "0.0", "z.1", "Z.1", "z.01", "z.+1", "z.-1", "z.1.2", "zzzzzzzzzzzzzz.1", "z.9223372036854775808"} {
		f.Add(text, int64(math.MinInt64), int64(math.MaxInt64))
	}
	f.Fuzz(func(t *testing.T, text string, epoch, position int64) {
		if cursor, ok := ParseCursor(text); ok && (cursor.String() != text || cursor.Position < 0) {
			t.Fatalf("%q was read as %+v", text, cursor)
		}
		written := Cursor{Epoch: Epoch(epoch), Position: position & math.MaxInt64}
		if read, ok := ParseCursor(written.String()); !ok || read != written {
			t.Fatalf("%+v came back as %+v", written, read)
		}
	})
}
