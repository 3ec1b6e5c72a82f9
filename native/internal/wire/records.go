package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/transport"
)

// wholeEntrySize is the most that is decompressed at once. Runnel's own entries are smaller.
const wholeEntrySize = 4 << 20

// Records walks the encoded messages of one chunk after another, through packed
// and compressed entries. The zero value is at the end of a chunk.
type Records struct {
	// Offset is that of the next record.
	Offset uint64
	// StoredAt is that of the chunk.
	StoredAt int64
	// Unpacked counts the bytes that were decompressed and kept. The caller may reset it.
	Unpacked int
	// RefuseLarge makes it an error to enter an entry that is too large to decompress at once.
	RefuseLarge bool

	rest    []byte // of the chunk or, when packed, of the entry
	restEnd uint64 // the offset after the records in rest
	packed  bool
	large   *largeEntry // stands in for rest
	after   []byte      // of the chunk, after the packed entry
	end     uint64      // the offset after the chunk

	decompressor compress.Decompressor
}

// Start moves to the first record of chunk.
func (r *Records) Start(chunk Chunk) {
	r.Offset, r.end, r.restEnd = chunk.First, chunk.End(), chunk.End()
	r.StoredAt = chunk.StoredAt
	r.rest, r.after, r.packed, r.large = chunk.data, nil, false, nil
}

// Left returns how many records of the chunk are unread.
func (r *Records) Left() uint64 { return r.end - r.Offset }

// Next returns the next record, of which one must be left.
func (r *Records) Next() ([]byte, error) {
	for {
		if record, ok := r.take(); ok {
			return record, nil
		}
		if record, err := r.step(r.Offset); record != nil || err != nil {
			return record, err
		}
	}
}

// Skip passes over the chunk's records below an offset. It does not open an entry that
// has no others.
func (r *Records) Skip(below uint64) error {
	for below = min(below, r.end); r.Offset < below; {
		if _, ok := r.take(); ok {
			continue
		}
		if _, err := r.step(below); err != nil {
			return err
		}
	}
	return nil
}

// take returns the next record if it is at hand.
func (r *Records) take() ([]byte, bool) {
	// A packed entry's first four bytes read as more than any chunk holds.
	if rest := r.rest; len(rest) >= 4 && r.Offset != r.restEnd {
		if end := 4 + uint64(binary.BigEndian.Uint32(rest)); end <= uint64(len(rest)) {
			r.rest = rest[end:]
			r.Offset++
			return rest[4:end], true
		}
	}
	return nil, false
}

var errEntrySize = errors.New("its sizes do not add up")

// step enters or leaves a packed entry, or returns the next record of a large one.
func (r *Records) step(skipBelow uint64) (record []byte, err error) {
	switch {
	case !r.packed:
		err = r.enter(skipBelow)
	case r.Offset == r.restEnd:
		r.rest, r.restEnd, r.packed, r.large = r.after, r.end, false, nil
	case r.large == nil:
		err = errEntrySize
	default:
		if record, err = r.large.next(r.Offset < skipBelow, r.Offset+1 == r.restEnd); err == nil {
			r.Offset, r.Unpacked = r.Offset+1, r.Unpacked+len(record)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the entry at offset %d: %w", r.Offset, err)
	}
	return record, nil
}

func (r *Records) enter(skipBelow uint64) (err error) {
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
	var records []byte
	switch {
	case count <= skipBelow-r.Offset:
		r.rest, r.Offset = body[size:], r.Offset+count
		return nil
	case codec == transport.NoCompression:
		records = body[:size]
	case plainSize <= wholeEntrySize:
		records, err = r.decompressor.Decompress(codec, body[:size], int(plainSize))
		r.Unpacked += len(records)
	case r.RefuseLarge:
		err = errors.New("it is large")
	case plainSize > compress.MaxSize:
		err = fmt.Errorf("it claims %d bytes unpacked, and the limit is %d", plainSize, compress.MaxSize)
	default:
		r.large, err = openLarge(&r.decompressor, codec, body[:size], int(plainSize))
	}
	if err == nil {
		r.rest, r.after, r.restEnd, r.packed = records, body[size:], r.Offset+count, true
	}
	return err
}
