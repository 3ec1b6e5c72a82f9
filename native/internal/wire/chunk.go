package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/transport"
)

const (
	chunkHeaderSize = 48
	chunkMagic      = 5
	// SubEntryHeaderSize covers a packed entry's codec, count and two sizes.
	SubEntryHeaderSize = 11
	// SubEntryFlag marks the first byte of a packed entry.
	SubEntryFlag = 0x80
)

// Chunk is the unit that the broker stores and delivers.
type Chunk struct {
	// First is the offset of the first message, and Count how many there are.
	First uint64
	Count uint32
	// Tracking is how many offsets the chunk takes if it holds the broker's own
	// entries instead of messages.
	Tracking uint32
	data     []byte
}

// End returns the offset after the chunk.
func (c Chunk) End() uint64 { return c.First + uint64(c.Count) }

// ParseChunk checks the content of a Deliver frame, after its subscription id.
func ParseChunk(content []byte) (Chunk, error) {
	if len(content) < chunkHeaderSize || content[0]>>4 != chunkMagic {
		return Chunk{}, errors.New("a chunk has a damaged header")
	}
	chunk := Chunk{First: binary.BigEndian.Uint64(content[24:])}
	checksum, size := binary.BigEndian.Uint32(content[32:]), binary.BigEndian.Uint32(content[36:])
	data := content[chunkHeaderSize:]
	if uint64(size) > uint64(len(data)) || crc32.ChecksumIEEE(data[:size]) != checksum {
		return Chunk{}, fmt.Errorf("the chunk at offset %d fails its checksum", chunk.First)
	}
	if holdsMessages := content[1] == 0; holdsMessages {
		chunk.Count, chunk.data = binary.BigEndian.Uint32(content[4:]), data[:size]
	} else {
		chunk.Tracking = binary.BigEndian.Uint32(content[4:])
	}
	return chunk, nil
}

// Records walks the encoded messages of one chunk after another, through packed
// and compressed entries. The zero value is at the end of a chunk.
type Records struct {
	// Offset is that of the next record.
	Offset uint64

	rest    []byte // of the chunk or, when packed, of the entry
	restEnd uint64 // the offset after the records in rest
	packed  bool
	after   []byte // of the chunk, after the packed entry
	end     uint64 // the offset after the chunk

	decompressor compress.Decompressor
}

// Start moves to the first record of chunk.
func (r *Records) Start(chunk Chunk) {
	r.Offset, r.end, r.restEnd = chunk.First, chunk.End(), chunk.End()
	r.rest, r.after, r.packed = chunk.data, nil, false
}

// Left returns how many records of the chunk are unread.
func (r *Records) Left() uint64 { return r.end - r.Offset }

// Next returns the next record, of which one must be left.
func (r *Records) Next() ([]byte, error) {
	for {
		// A packed entry's first four bytes read as more than any chunk holds.
		if rest := r.rest; len(rest) >= 4 && r.Offset != r.restEnd {
			if end := 4 + uint64(binary.BigEndian.Uint32(rest)); end <= uint64(len(rest)) {
				r.rest = rest[end:]
				r.Offset++
				return rest[4:end], nil
			}
		}
		if err := r.crossEntry(); err != nil {
			return nil, fmt.Errorf("the entry at offset %d: %w", r.Offset, err)
		}
	}
}

var errEntrySize = errors.New("its sizes do not add up")

// crossEntry leaves a packed entry that is used up, or enters one.
func (r *Records) crossEntry() error {
	if r.packed {
		if r.Offset != r.restEnd {
			return errEntrySize
		}
		r.rest, r.restEnd, r.packed = r.after, r.end, false
		return nil
	}
	if len(r.rest) < SubEntryHeaderSize || r.rest[0]&SubEntryFlag == 0 {
		return errEntrySize
	}
	codec := transport.Compression(r.rest[0] >> 4 & 7)
	count := uint64(binary.BigEndian.Uint16(r.rest[1:]))
	plainSize, size := binary.BigEndian.Uint32(r.rest[3:]), binary.BigEndian.Uint32(r.rest[7:])
	body := r.rest[SubEntryHeaderSize:]
	if uint64(size) > uint64(len(body)) || count > r.Left() {
		return errEntrySize
	}
	records := body[:size]
	if codec != transport.NoCompression {
		var err error
		if records, err = r.decompressor.Decompress(codec, records, int(min(plainSize, compress.MaxSize+1))); err != nil {
			return err
		}
	}
	r.rest, r.after, r.restEnd, r.packed = records, body[size:], r.Offset+count, true
	return nil
}
