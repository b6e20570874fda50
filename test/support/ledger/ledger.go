// Package ledger checks a flow of messages numbered from 1, at one bit for each.
//
//	postgres.Insert(ctx, pool, "chat", ledger.Payload(n, 0)) // for n = 1 … 100
//
//	var book ledger.Ledger // one for each subscriber
//	book.RecordPayload(payload)
//	Eventually(book.Tally).WithArguments(100).Should(BeZero())
package ledger

import (
	"bytes"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"sync"
)

// maxNumber keeps a wild number from growing a ledger without bound.
const maxNumber = 1 << 28

// Payload is the JSON of message n, padded to size bytes if it is shorter.
func Payload(n, size int) string {
	head := fmt.Sprintf(`{"n":%d,"pad":"`, n)
	return head + strings.Repeat("x", max(0, size-len(head)-2)) + `"}`
}

// Number finds the first "n" in a payload or a whole frame. It is 0 if there is none.
func Number(payload []byte) int {
	_, rest, _ := bytes.Cut(payload, []byte(`"n":`))
	end := max(0, bytes.IndexAny(rest, ",}"))
	n, _ := strconv.Atoi(string(bytes.TrimSpace(rest[:end])))
	return n
}

// Tally counts faults, so its zero value is a perfect delivery.
type Tally struct {
	Lost, Duplicated int
	// OutOfOrder messages first arrived after one with a higher number.
	OutOfOrder int
	// Unexpected messages have a number that was not sent.
	Unexpected int
}

// Ledger records what one subscriber received. Its zero value is ready, for any number of goroutines.
type Ledger struct {
	mu                sync.Mutex
	seen              []uint64
	received, highest int
	order             uint64
	faults            Tally
}

// RecordPayload records a payload's Number.
func (l *Ledger) RecordPayload(payload []byte) { l.Record(Number(payload)) }

// Record notes the arrival of message n.
func (l *Ledger) Record(n int) {
	const fnvPrime = 1099511628211
	l.mu.Lock()
	defer l.mu.Unlock()
	l.received++
	l.order = (l.order ^ uint64(n)) * fnvPrime
	if n < 1 || n > maxNumber {
		l.faults.Unexpected++
		return
	}
	word, bit := (n-1)/64, uint64(1)<<((n-1)%64)
	for len(l.seen) <= word {
		l.seen = append(l.seen, 0)
	}
	switch {
	case l.seen[word]&bit != 0:
		l.faults.Duplicated++
	case n < l.highest:
		l.faults.OutOfOrder++
	}
	l.seen[word] |= bit
	l.highest = max(l.highest, n)
}

// Received counts every arrival.
func (l *Ledger) Received() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.received
}

// Order is a digest of the arrivals: it is the same for ledgers that saw the same sequence.
func (l *Ledger) Order() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.order
}

// Tally compares the arrivals with messages 1 to sent.
func (l *Ledger) Tally(sent int) Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	tally := l.faults
	tally.Lost = sent
	for i, word := range l.seen {
		wanted := uint64(1)<<max(0, sent-64*i) - 1
		tally.Lost -= bits.OnesCount64(word & wanted)
		tally.Unexpected += bits.OnesCount64(word &^ wanted)
	}
	return tally
}

// Sum adds up the tallies of many subscribers.
func Sum(ledgers []*Ledger, sent int) (sum Tally) {
	for _, l := range ledgers {
		tally := l.Tally(sent)
		sum.Lost += tally.Lost
		sum.Duplicated += tally.Duplicated
		sum.OutOfOrder += tally.OutOfOrder
		sum.Unexpected += tally.Unexpected
	}
	return sum
}
