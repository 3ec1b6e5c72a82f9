package bundle

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/transport"
)

const maxHeaderBytesAtOnce = 1 << 20

// Reader opens one bundle after another. The zero value has no messages left. One
// goroutine uses it at a time.
type Reader struct {
	decompressor compress.Decompressor
	decoder      amqp10.Decoder

	stream, filter, producer string
	offset, sequence         uint64
	storedAt                 time.Time
	records                  []byte // those not yet read
	index, count             int
}

// Open checks all of a bundle, so that one is either read whole or refused. The
// messages' bodies point into m's, unless that is compressed.
func (r *Reader) Open(m *transport.Message) error {
	r.Close()
	if found := m.Headers[header]; found != version {
		return fmt.Errorf("its version is %.20q, and this release knows %q", fmt.Sprint(found), version)
	}
	p, err := parsePrefix(m.Body)
	if err != nil {
		return err
	}
	records := m.Body[prefixBytes:]
	if p.codec != transport.NoCompression {
		if records, err = r.decompressor.Decompress(p.codec, records, p.unpacked); err != nil {
			return err
		}
	}
	if len(records) != p.unpacked || !holdsRecords(records, p.count) {
		return errSizes
	}
	r.stream, r.offset, r.filter, r.producer, r.sequence = m.Stream, m.Offset, m.Filter, m.Producer, 0
	r.records, r.count, r.storedAt = records, p.count, m.StoredAt()
	return nil
}

func holdsRecords(records []byte, count int) bool {
	for ; count > 0 && len(records) >= 4; count-- {
		size := binary.BigEndian.Uint32(records)
		if uint64(size) > uint64(len(records)-4) {
			return false
		}
		records = records[4+size:]
	}
	return count == 0 && len(records) == 0
}

// Left returns how many messages of the open bundle are unread.
func (r *Reader) Left() int { return r.count - r.index }

// Size returns the bytes of the unread messages.
func (r *Reader) Size() int { return len(r.records) }

// Skip passes over up to n messages. It decodes them, as a sequence may follow from
// the one before.
func (r *Reader) Skip(n int) {
	var skipped [1]transport.Message
	for range min(n, r.Left()) {
		clear(skipped[:])
		r.Read(skipped[:])
	}
}

// Read fills zeroed messages with the next ones, of which enough must be left. It
// returns how many, which is fewer if their headers take much memory.
func (r *Reader) Read(messages []transport.Message) int {
	records := r.records
	r.decoder.HeaderBytes = 0
	for i := range messages {
		if r.decoder.HeaderBytes >= maxHeaderBytesAtOnce {
			messages = messages[:i]
			break
		}
		m, end := &messages[i], 4+binary.BigEndian.Uint32(records)
		r.decoder.Decode(records[4:end], m)
		records = records[end:]
		m.Stream, m.Offset, m.Index, m.Filter = r.stream, r.offset, r.index+i, r.filter
		if r.producer != "" {
			if m.Sequence == 0 {
				m.Sequence = r.sequence + 1
			}
			m.Producer, r.sequence = r.producer, m.Sequence
		}
		if Is(m) { // bundles do not nest
			m.Partial = true
		}
	}
	if !r.storedAt.IsZero() {
		envelope.Stamp(messages, r.storedAt)
	}
	r.records, r.index = records, r.index+len(messages)
	if r.Left() == 0 {
		r.records = nil
	}
	return len(messages)
}

// HeaderBytes returns about how much memory the headers of the last Read take.
func (r *Reader) HeaderBytes() int { return r.decoder.HeaderBytes }

// Close drops what is left of the open bundle.
func (r *Reader) Close() { r.records, r.index, r.count = nil, 0, 0 }
