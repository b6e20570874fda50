package load

import (
	"bytes"
	"compress/flate"
	"io"
	"strings"
)

// inflater remembers the latest messages. Members are sent the same bytes, and to inflate them for each would
// take the core that the server needs.
type inflater map[string][]byte

func (known inflater) inflate(message []byte) []byte {
	const remembered, streamEnd = 256, "\x00\x00\xff\xff\x01\x00\x00\xff\xff"
	text, ok := known[string(message)]
	if !ok {
		if len(known) == remembered {
			clear(known)
		}
		// A message that does not inflate shows as lost.
		text, _ = io.ReadAll(flate.NewReader(io.MultiReader(bytes.NewReader(message), strings.NewReader(streamEnd))))
		known[string(message)] = text
	}
	return text
}
