// Package split stores a large message as several parts, and joins them again.
package split

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/transport"
)

// MaxBodyBytes is the limit on the body of a split message.
const MaxBodyBytes = 256 << 20

// A split message is stored as consecutive slices of its body. Each has its Key
// and Filter, and this header. The last also has every other field, and its
// offset is the message's. This is a stored format.
const (
	partHeader = "x-runnel-part"
	// Version, message id, index from 0, number of parts, body size, CRC-32C.
	partFormat = "v1 %s %d %d %d %08x"
	maxParts   = 4096
)

type partInfo struct {
	id                 string
	index, count, size int
	checksum           uint32
}

func (p partInfo) String() string {
	return fmt.Sprintf(partFormat, p.id, p.index, p.count, p.size, p.checksum)
}

func (p partInfo) isLast() bool { return p.index == p.count-1 }

func bodyChecksum(body []byte) uint32 { return crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)) }

const (
	// fieldBytes is ample for a part's header, and for the fields that a message may
	// have beside its Body and Headers.
	fieldBytes = 4096
	// FullSize is the size of the largest part, with all its fields.
	FullSize = transport.MaxBodyBytes + transport.MaxHeaderBytes + fieldBytes
)

// PartBytes returns how much of m's body one stored message holds, on a broker that
// takes up to limit bytes with all fields. What does not fit even so is left to the
// broker to refuse.
func PartBytes(m *transport.Message, limit int) int {
	if len(m.Body)+transport.MaxHeaderBytes+fieldBytes <= limit {
		return transport.MaxBodyBytes
	}
	const partHeaderBytes = 128
	fields := *m
	fields.Body = nil
	room := limit - len(amqp10.Append(nil, &fields)) - partHeaderBytes
	return min(max(room, limit/4, len(m.Body)/maxParts+1), transport.MaxBodyBytes)
}

// Parts yields the parts of m, and whether each is the last. Only that one has
// the Sequence, which therefore counts as stored only when all parts are.
func Parts(m transport.Message, partBytes int) iter.Seq2[transport.Message, bool] {
	return func(yield func(transport.Message, bool) bool) {
		body := m.Body
		info := partInfo{id: rand.Text(), count: (len(body)-1)/partBytes + 1, size: len(body), checksum: bodyChecksum(body)}
		for ; len(body) > partBytes; body, info.index = body[partBytes:], info.index+1 {
			headers := map[string]any{partHeader: info.String()}
			if !yield(transport.Message{Body: body[:partBytes], Headers: headers, Key: m.Key, Filter: m.Filter}, false) {
				return
			}
		}
		headers := map[string]any{partHeader: info.String()}
		maps.Copy(headers, m.Headers)
		m.Body, m.Headers = body, headers
		yield(m, true)
	}
}

// IsPart reports whether m is a part.
func IsPart(m *transport.Message) bool {
	_, isPart := partOf(m)
	return isPart
}

// EndsMessage reports whether m is a plain message or the last part of a split one.
func EndsMessage(m *transport.Message) bool {
	part, isPart := partOf(m)
	return !isPart || part.isLast()
}

// partOf reports whether m is a part. A header that this release cannot read
// does not make it one, so the message is delivered as it is.
func partOf(m *transport.Message) (partInfo, bool) {
	header, ok := m.Headers[partHeader].(string)
	if !ok {
		return partInfo{}, false
	}
	var info partInfo
	_, err := fmt.Sscanf(header, partFormat, &info.id, &info.index, &info.count, &info.size, &info.checksum)
	return info, err == nil && len(info.id) <= 64 &&
		0 <= info.index && info.index < info.count && info.count <= maxParts &&
		len(m.Body) <= info.size && info.size <= MaxBodyBytes &&
		(info.index > 0 || info.size <= len(m.Body)*info.count)
}
