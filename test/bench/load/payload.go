// Package load is the load generator: many cheap subscribers, and the publishers that feed them.
package load

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// A mark is "^number:microseconds;". It sits inside a JSON string, so it survives any server's re-encoding.
const markStart, markSeparator = '^', ':'

const largestPayload = 1 << 20

var epoch = time.Now()

// padding is random, so that PostgreSQL cannot compress it away.
var padding = sync.OnceValue(func() string {
	random, letters := rand.New(rand.NewPCG(1, 1)), make([]byte, largestPayload)
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	return string(letters)
})

// Payload is the JSON of a channel's message n, sent at a given time and padded to size bytes.
func Payload(n int, sent time.Time, size int) string {
	head := `{"text":"` + mark(n, sent)
	return head + padding()[:max(0, size-len(head)-2)] + `"}`
}

func mark(n int, sent time.Time) string {
	return fmt.Sprintf("%c%d%c%d;", markStart, n, markSeparator, sent.Sub(epoch).Microseconds())
}

// Number is the n that a payload was made with.
func Number(payload []byte) (number int) {
	(&scanner{found: func(n int, _ time.Duration) { number = n }}).scan(payload)
	return number
}

// scanner finds marks in text that arrives in pieces.
type scanner struct {
	// found gets the time as the distance from epoch.
	found    func(n int, sent time.Duration)
	inMark   bool
	n, value int
}

func (s *scanner) scan(text []byte) {
	for len(text) > 0 {
		if !s.inMark {
			start := bytes.IndexByte(text, markStart)
			if start < 0 {
				return
			}
			text, s.inMark, s.value = text[start+1:], true, 0
		}
		value, i := s.value, 0
		for ; i < len(text) && text[i]-'0' <= 9; i++ {
			value = value*10 + int(text[i]-'0')
		}
		switch {
		case i == len(text):
			s.value = value
			return
		case text[i] == markSeparator:
			s.n, s.value = value, 0
		default:
			s.inMark = false
			s.found(s.n, time.Duration(value)*time.Microsecond)
		}
		text = text[i+1:]
	}
}
