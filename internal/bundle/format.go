// Package bundle stores many messages as one ordinary message, and opens it again.
package bundle

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/runnel/runnel/transport"
)

// A bundle is a message with this header. Its body is a sub-entry of the stream
// protocol, whose records are AMQP 1.0 messages. Those leave out what the bundle
// itself has: the Filter, the Producer and, if there is a Producer, each Sequence
// that is one above the last. This is a stored format.
const (
	header  = "x-runnel-bundle"
	version = "v1"

	// The body starts with the codec, the count and two sizes.
	prefixBytes = 11
	entryFlag   = 0x80
	// maxUnpackedBytes is the most that a reader opens. Producers stay far below it.
	maxUnpackedBytes = 4 << 20
)

// prefix is the start of a bundle's body.
type prefix struct {
	codec            transport.Compression
	count            int
	unpacked, stored int
}

func (p prefix) put(body []byte) {
	body[0] = entryFlag | byte(p.codec)<<4
	binary.BigEndian.PutUint16(body[1:], uint16(p.count))
	binary.BigEndian.PutUint32(body[3:], uint32(p.unpacked))
	binary.BigEndian.PutUint32(body[7:], uint32(p.stored))
}

var errSizes = errors.New("its sizes do not add up")

func parsePrefix(body []byte) (prefix, error) {
	if len(body) < prefixBytes || body[0]&0x8f != entryFlag {
		return prefix{}, errors.New("its body is not a sub-entry")
	}
	unpacked, stored := binary.BigEndian.Uint32(body[3:]), binary.BigEndian.Uint32(body[7:])
	p := prefix{transport.Compression(body[0] >> 4 & 7), int(binary.BigEndian.Uint16(body[1:])), int(unpacked), int(stored)}
	switch {
	case unpacked > maxUnpackedBytes:
		return p, fmt.Errorf("it claims %d bytes unpacked, and the limit is %d", unpacked, maxUnpackedBytes)
	case p.count == 0, uint64(stored) != uint64(len(body)-prefixBytes):
		return p, errSizes
	}
	return p, nil
}

// Is reports whether m says that it is a bundle, and is not known to be damaged.
func Is(m *transport.Message) bool { return m.Headers != nil && !m.Partial && hasHeader(m) }

func hasHeader(m *transport.Message) bool {
	_, has := m.Headers[header]
	return has
}
