package native

import (
	"encoding/binary"
	"math"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

const (
	// batchBytes is where a batch is full: large enough that a frame's cost
	// vanishes, and small enough to stay in the processor's cache.
	batchBytes = 128 << 10
	// A batch with fewer messages than fewMessages may grow to largeBatchBytes, so
	// that large ones share a frame too.
	fewMessages     = 16
	largeBatchBytes = 448 << 10
	// A Publish frame's entries follow the publisher id and their count.
	publisherIDAt = wire.HeaderSize
	entryCountAt  = publisherIDAt + 1
	entriesAt     = entryCountAt + 4
	// A packed batch has one entry, whose records follow its id and header.
	subEntryAt = entriesAt + 8
	recordsAt  = subEntryAt + wire.SubEntryHeaderSize

	noFilterValue = 0xffff
)

// batch is one Publish frame, with messages encoded straight into it.
type batch struct {
	config *transport.PublisherConfig
	limit  int // what the broker takes in a frame

	frame     []byte
	count     int
	lastEntry int // where it starts in frame
	sealed    bool
	unpacked  int // the size of a sealed packed entry's records

	// The first message decides these for the whole frame.
	filtered     bool // version 2 of the command, which has no packed entries
	packed       bool
	deduplicated bool // the entries' ids are their sequences
}

func (b *batch) Append(m transport.Message) bool {
	deduplicated := m.Sequence != 0 && b.config.Name != ""
	if b.count == 0 {
		b.begin(m.Filter != "", deduplicated)
	} else if !b.hasRoom(len(m.Body)) || m.Filter != "" && !b.filtered || deduplicated != b.deduplicated {
		return false
	}
	var id uint64
	if deduplicated {
		id = m.Sequence
	}
	frame, entry := wire.Frame(b.frame), entriesAt
	if !b.packed {
		entry = len(frame)
		frame = frame.Uint64(id)
		if m.Filter != "" {
			frame = frame.Text(m.Filter)
		} else if b.filtered {
			frame = frame.Uint16(noFilterValue)
		}
	}
	sizeAt := len(frame)
	frame = amqp10.Append(frame.Uint32(0), &m)
	if len(frame) > b.limit && b.count > 0 {
		return false
	}
	binary.BigEndian.PutUint32(frame[sizeAt:], uint32(len(frame)-sizeAt-4))
	if b.packed {
		binary.BigEndian.PutUint64(frame[entry:], id)
	}
	b.frame, b.lastEntry = frame, entry
	b.count++
	return true
}

func (b *batch) hasRoom(body int) bool {
	size := len(b.frame) + body
	return size <= batchBytes && b.count < math.MaxUint16 || size <= largeBatchBytes && b.count < fewMessages
}

func (b *batch) begin(filtered, deduplicated bool) {
	b.filtered, b.deduplicated = filtered, deduplicated
	b.packed = !filtered && (b.config.Pack || b.config.Compression != transport.NoCompression)
	version := uint16(1)
	if filtered {
		version = 2
	}
	b.frame = wire.Frame(b.frame[:0]).Uint32(0).Uint16(uint16(wire.Publish)).Uint16(version).Uint8(0).Uint32(0)
	if b.packed {
		b.frame = append(b.frame, make([]byte, recordsAt-entriesAt)...)
	}
}

// seal fills in what is known only when the batch is complete. A resend is the
// same bytes, because the broker deduplicates a packed entry as a whole.
func (b *batch) seal(compressor *compress.Compressor, scratch *[]byte) error {
	if b.sealed {
		return nil
	}
	entries := b.count
	if b.packed {
		entries = 1
		codec, plain := b.config.Compression, len(b.frame)-recordsAt
		b.unpacked = plain
		if codec != transport.NoCompression {
			compressed, err := compressor.Append((*scratch)[:0], codec, b.frame[recordsAt:])
			if err != nil {
				return err
			}
			// Data that does not shrink is stored compressed too, so that what an
			// AMQP reader can see never depends on the data.
			*scratch, b.frame = compressed, append(b.frame[:recordsAt], compressed...)
		}
		wire.Frame(b.frame[:subEntryAt]).Uint8(wire.SubEntryFlag | uint8(codec)<<4).
			Uint16(uint16(b.count)).Uint32(uint32(plain)).Uint32(uint32(len(b.frame) - recordsAt))
	}
	binary.BigEndian.PutUint32(b.frame[entryCountAt:], uint32(entries))
	b.sealed = true
	return nil
}

func (b *batch) lastID() uint64 { return binary.BigEndian.Uint64(b.frame[b.lastEntry:]) }

func (b *batch) Size() int { return len(b.frame) }

func (b *batch) DropThrough(sequence uint64) {
	if !b.deduplicated || b.count == 0 {
		return
	}
	if b.lastID() <= sequence {
		b.Reset()
		return
	}
	at := entriesAt
	for ; binary.BigEndian.Uint64(b.frame[at:]) <= sequence; b.count-- {
		at += 8
		if b.filtered {
			at += 2 + max(int(int16(binary.BigEndian.Uint16(b.frame[at:]))), 0)
		}
		at += 4 + int(binary.BigEndian.Uint32(b.frame[at:]))
	}
	if at > entriesAt {
		b.frame = append(b.frame[:entriesAt], b.frame[at:]...)
		b.lastEntry -= at - entriesAt
		b.sealed = false
	}
}

func (b *batch) Reset() { *b = batch{config: b.config, limit: b.limit, frame: b.frame[:0]} }
