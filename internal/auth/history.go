package auth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"math"
	"time"
)

// Unlimited is the reach of a client that has proved what it was given: all that retention has kept.
const Unlimited time.Duration = math.MaxInt64

// Sealer proves that a client was given a channel at a position. A cursor alone cannot, since all channels
// share one log. Every relay reads the same key from the database, so any of them can check a seal.
type Sealer struct{ block cipher.Block }

// NewSealer takes the installation's random key.
func NewSealer(key [16]byte) *Sealer {
	block, _ := aes.NewCipher(key[:]) // It refuses only a key of the wrong length.
	return &Sealer{block}
}

// Seal returns up to 20 characters. channel is a digest of the channel's name. With the position it fills
// exactly one AES block, which makes a MAC that is cheap enough to compute for every message.
func (s *Sealer) Seal(channel uint64, position int64, length int) string {
	var block [aes.BlockSize]byte
	binary.BigEndian.PutUint64(block[:], channel)
	binary.BigEndian.PutUint64(block[8:], uint64(position))
	s.block.Encrypt(block[:], block[:])
	return base64.RawURLEncoding.EncodeToString(block[:15])[:length]
}

// HistoryReach returns how far back a subscriber may ask. It brought the seal given, or none, where the
// channel's own would be genuine.
func (p *Policy) HistoryReach(given, genuine string) time.Duration {
	switch {
	case given == "":
		return p.Auth.HistoryWindow.Duration
	case subtle.ConstantTimeCompare([]byte(given), []byte(genuine)) == 1:
		return Unlimited
	}
	return 0
}
