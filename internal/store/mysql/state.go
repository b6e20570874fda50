package mysql

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidewire/tidewire/internal/status"
)

// gap is the first and the last of some ids whose rows are not in the log, though they may yet commit.
type gap [2]int64

// matching is the SQL condition for the ids of some gaps.
func matching(gaps []gap) string {
	conditions := make([]string, len(gaps))
	for n, g := range gaps {
		conditions[n] = fmt.Sprintf("id between %d and %d", g[0], g[1])
	}
	return strings.Join(conditions, " or ")
}

// witness is a row that has been seen. If another row comes to have its id, the table has been replaced.
type witness struct {
	ID          int64  `json:"id"`
	Fingerprint uint32 `json:"fingerprint"`
}

// witnessColumns leave out the payload, which may be large.
var witnessColumns = `id, crc32(concat_ws(' ', ` + microseconds("created_at") + `, channel))`

func (w *witness) fields() []any { return []any{&w.ID, &w.Fingerprint} }

// state is how far the messages table has been read.
type state struct {
	// First is the first row that was seen, and Last the one with the highest id.
	First witness `json:"first"`
	Last  witness `json:"last"`
	// Open lists the gaps below Last that every search reads, in order.
	Open []gap `json:"open,omitempty"`
	// The ids up to Cut had been handed out by CutAt, in microseconds since 1970.
	Cut   int64 `json:"cut"`
	CutAt int64 `json:"cutAt"`
	// DueAt is when parked gaps are next to be looked at, in seconds since 1970. It is 0 if there are none.
	DueAt int64 `json:"dueAt"`
}

func decodeState(encoded []byte) (s state, err error) {
	if len(encoded) > 0 && json.Unmarshal(encoded, &s) != nil {
		return s, status.Problemf(status.DatabaseError, "the state in Tidewire's table head is damaged: set it to NULL, which starts the log afresh")
	}
	return s, nil
}

func (s *state) encode() []byte {
	encoded, _ := json.Marshal(s) // Numbers cannot fail.
	return encoded
}

// take notes rows, which are in order of id, and each in a gap or above Last. The ids that they skip become gaps.
func (s *state) take(rows []witness) {
	var left []gap
	leave := func(first, last int64) {
		if first <= last {
			left = append(left, gap{first, last})
		}
	}
	for _, g := range s.Open {
		for ; len(rows) > 0 && rows[0].ID <= g[1]; rows = rows[1:] {
			leave(g[0], rows[0].ID-1)
			g[0] = rows[0].ID + 1
		}
		leave(g[0], g[1])
	}
	for _, row := range rows {
		leave(s.Last.ID+1, row.ID-1)
		s.First, s.Last = cmp.Or(s.First, row), row
	}
	s.Open = left
}
