package socket

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/gobwas/ws"
	"github.com/klauspost/compress/flate"
)

// This file is permessage-deflate, from RFC 7692. Neither side keeps a context from one message to the next,
// so a connection holds no compressor, and one compressed payload serves every client.

const (
	// LeastDeflated is the smallest payload worth compressing. A smaller one fits in a packet as it is.
	LeastDeflated = 1024

	// compressedBit is RSV1.
	compressedBit = 0b100
	// flushMark ends each flush of a compressor, and is left off the end of a message.
	flushMark = "\x00\x00\xff\xff"
	// streamEnd puts the mark back, and adds an empty last block.
	streamEnd = flushMark + "\x01" + flushMark

	agreement = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
)

var windowBits = []string{"8", "9", "10", "11", "12", "13", "14", "15"}

// negotiateDeflate answers the first offer that can be honoured, and returns "" if there is none.
func negotiateDeflate(header http.Header) string {
	for _, line := range header["Sec-Websocket-Extensions"] {
		for offer := range strings.SplitSeq(line, ",") {
			if answer := answerOffer(offer); answer != "" {
				return answer
			}
		}
	}
	return ""
}

func answerOffer(offer string) (answer string) {
	extension, parameters, more := strings.Cut(offer, ";")
	if strings.TrimSpace(extension) != "permessage-deflate" {
		return ""
	}
	answer = agreement
	for seen := make([]string, 0, 4); more; {
		var parameter string
		parameter, parameters, more = strings.Cut(parameters, ";")
		name, value, hasValue := strings.Cut(parameter, "=")
		name, value = strings.TrimSpace(name), strings.Trim(value, " \t\"")
		switch {
		case slices.Contains(seen, name):
			return ""
		case !hasValue && (name == "server_no_context_takeover" || name == "client_no_context_takeover"):
		case name == "client_max_window_bits" && (!hasValue || slices.Contains(windowBits, value)):
		// A payload is compressed once for everyone, so no client can have a smaller window.
		case name == "server_max_window_bits" && value == "15":
			answer += "; server_max_window_bits=15"
		default:
			return ""
		}
		seen = append(seen, name)
	}
	return answer
}

var deflaters = sync.Pool{New: func() any {
	deflater, _ := flate.NewWriter(nil, flate.DefaultCompression) // It fails only for an unknown level.
	return deflater
}}

// Deflate compresses a payload for DeflatedFrame. It returns nil if that would save less than an eighth.
func Deflate(payload []byte) []byte {
	var deflated bytes.Buffer
	deflater := deflaters.Get().(*flate.Writer)
	deflater.Reset(&deflated)
	_, _ = deflater.Write(payload) // A Buffer never fails.
	_ = deflater.Flush()
	deflater.Reset(nil)
	deflaters.Put(deflater)
	if deflated.Len() > len(payload)/8*7 {
		return nil
	}
	return deflated.Bytes()
}

// DeflatedFrame is TextFrame for a body that Deflate has made. The head and the tail go in blocks that are not
// compressed, so frames that differ only in those still share the body.
func DeflatedFrame(head string, body, tail []byte) *Frame {
	// The zero is all that is left of the empty block which must end a message.
	before, after := storedBlocks([]byte(head)), append(storedBlocks(tail), 0)
	return textFrame(compressedBit, string(before), body, after)
}

func storedBlocks(text []byte) (blocks []byte) {
	for part := range slices.Chunk(text, math.MaxUint16) {
		size := uint16(len(part))
		blocks = binary.LittleEndian.AppendUint16(append(blocks, 0), size)
		blocks = append(binary.LittleEndian.AppendUint16(blocks, ^size), part...)
	}
	return blocks
}

var inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}

// inflate takes a message that has arrived whole, so that no client can keep an inflater waiting.
func inflate(deflated []byte, peer Peer) ([]byte, error) {
	source, message := bytes.NewReader(append(deflated, streamEnd...)), reservingWriter{peer: peer}
	inflater := inflaters.Get().(io.Reader)
	_ = inflater.(flate.Resetter).Reset(source, nil) // It never fails.
	_, err := io.Copy(&message, inflater)
	// A client may end with a last block of its own, and one byte after that.
	unread := source.Len() > 1+len(streamEnd)
	source.Reset(nil)
	inflaters.Put(inflater)

	if refusal, refused := errors.AsType[*CloseError](err); refused {
		return nil, refusal
	} else if err != nil || unread {
		return nil, &CloseError{ws.StatusInvalidFramePayloadData, "the message does not inflate"}
	}
	return message.text, nil
}

// reservingWriter asks the peer before it grows.
type reservingWriter struct {
	peer Peer
	text []byte
}

func (w *reservingWriter) Write(more []byte) (int, error) {
	if err := w.peer.Reserve(len(more), len(w.text)+len(more)); err != nil {
		return 0, err
	}
	w.text = append(w.text, more...)
	return len(more), nil
}
