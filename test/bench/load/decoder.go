package load

import (
	"bytes"
	"encoding/binary"
	"strconv"
)

// decoder strips the HTTP head, and then WebSocket or chunk headers, from all that a server sends.
// It holds no payload, so that thousands of connections can share one read buffer.
type decoder struct {
	scanner
	// parse reads a header, once it is whole, and returns the length of the text behind it.
	parse     func(header []byte) (length int, whole bool)
	header    []byte
	remaining int
}

func (d *decoder) feed(data []byte) {
	for len(data) > 0 {
		if d.remaining > 0 {
			n := min(d.remaining, len(data))
			d.scan(data[:n])
			data, d.remaining = data[n:], d.remaining-n
			continue
		}
		if d.parse == nil {
			d.parse = d.responseHead
		}
		d.header, data = append(d.header, data[0]), data[1:]
		if length, whole := d.parse(d.header); whole {
			d.header, d.remaining = d.header[:0], length
		}
	}
}

func (d *decoder) responseHead(head []byte) (length int, whole bool) {
	const untilClosed = 1 << 62
	switch {
	case !bytes.HasSuffix(head, []byte("\r\n\r\n")):
		return 0, false
	case bytes.HasPrefix(head, []byte("HTTP/1.1 101")):
		d.parse = frameHeader
	case bytes.Contains(head, []byte("Transfer-Encoding: chunked")):
		d.parse = chunkHeader
	default:
		return untilClosed, true
	}
	return 0, true
}

func frameHeader(header []byte) (length int, whole bool) {
	switch {
	case len(header) == 2 && header[1] < 126:
		return int(header[1]), true
	case len(header) == 4 && header[1] == 126:
		return int(binary.BigEndian.Uint16(header[2:])), true
	case len(header) == 10:
		return int(binary.BigEndian.Uint64(header[2:])), true
	}
	return 0, false
}

// chunkHeader takes the blank line after each chunk for an empty one.
func chunkHeader(line []byte) (length int, whole bool) {
	digits, whole := bytes.CutSuffix(line, []byte("\r\n"))
	if !whole || len(digits) == 0 {
		return 0, whole
	}
	size, _ := strconv.ParseInt(string(digits), 16, 0) // A bad size shows as lost messages.
	return int(size), true
}
