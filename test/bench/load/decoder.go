package load

import (
	"bytes"
	"encoding/binary"
	"strconv"
)

// decoder strips the HTTP head, and then WebSocket or chunk headers, from all that a server sends.
// It holds no payload but a compressed one, so that thousands of connections can share one read buffer.
type decoder struct {
	scanner
	// parse reads a header, once it is whole, and returns the length of the text behind it.
	parse     func(header []byte) (length int, whole bool)
	header    []byte
	remaining int

	inflater inflater
	// deflated is not nil while a compressed message arrives.
	deflated []byte
}

func (d *decoder) feed(data []byte) {
	for len(data) > 0 {
		if d.remaining > 0 {
			n := min(d.remaining, len(data))
			d.remaining -= n
			d.take(data[:n])
			data = data[n:]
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

func (d *decoder) take(text []byte) {
	if d.deflated == nil {
		d.scan(text)
	} else if d.deflated = append(d.deflated, text...); d.remaining == 0 {
		d.scan(d.inflater.inflate(d.deflated))
		d.deflated = nil
	}
}

func (d *decoder) responseHead(head []byte) (length int, whole bool) {
	const untilClosed = 1 << 62
	switch {
	case !bytes.HasSuffix(head, []byte("\r\n\r\n")):
		return 0, false
	case bytes.HasPrefix(head, []byte("HTTP/1.1 101")):
		d.parse = d.frameHeader
	case bytes.Contains(head, []byte("Transfer-Encoding: chunked")):
		d.parse = chunkHeader
	default:
		return untilClosed, true
	}
	return 0, true
}

func (d *decoder) frameHeader(header []byte) (length int, whole bool) {
	const compressedBit = 0x40
	switch {
	case len(header) == 1 && header[0]&compressedBit != 0:
		d.deflated = []byte{}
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
