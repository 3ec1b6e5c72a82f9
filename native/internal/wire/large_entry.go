package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/internal/grow"
	"github.com/runnel/runnel/transport"
)

const (
	// A record may be as large as the broker's default limit for a message. Beyond that,
	// its entry must not have shrunk by more than real data does.
	anyRecordSize = 16 << 20
	maxRatio      = 1000
)

// largeEntry decompresses one record at a time, so that memory follows the largest
// record and not the entry.
type largeEntry struct {
	codec     transport.Compression
	content   io.Reader
	left      int64 // of the size that the entry claims
	maxRecord int64
}

func openLarge(d *compress.Decompressor, codec transport.Compression, stored []byte, claimed int) (*largeEntry, error) {
	e := &largeEntry{codec: codec, left: int64(claimed), maxRecord: max(anyRecordSize, maxRatio*int64(len(stored)))}
	var err error
	if e.content, err = d.Open(codec, stored); err != nil {
		return nil, e.explain(err)
	}
	return e, nil
}

// next returns a record, which is nil only with skip.
func (e *largeEntry) next(skip, last bool) (record []byte, err error) {
	var prefix [4]byte
	if _, err := io.ReadFull(e.content, prefix[:]); err != nil {
		return nil, e.explain(err)
	}
	size := int64(binary.BigEndian.Uint32(prefix[:]))
	switch e.left -= 4 + size; {
	case e.left < 0, last && e.left > 0:
		return nil, errEntrySize
	case skip:
		_, err = io.CopyN(io.Discard, e.content, size)
	case size > e.maxRecord:
		return nil, fmt.Errorf("a message in it claims %d bytes unpacked, and the limit for an entry of its size is %d", size, e.maxRecord)
	default:
		record, err = e.read(int(size))
	}
	if err == nil && last { // the codec verifies its checksum at the end
		if _, err = io.ReadFull(e.content, prefix[:1]); errors.Is(err, io.EOF) {
			return record, nil
		} else if err == nil {
			return nil, errEntrySize
		}
	}
	return record, e.explain(err)
}

func (e *largeEntry) read(size int) ([]byte, error) {
	const trusted = 64 << 10
	record := []byte{}
	for len(record) < size {
		record = grow.To(record, min(len(record)+trusted, size), size)
		if _, err := io.ReadFull(e.content, record[len(record):cap(record)]); err != nil {
			return nil, err
		}
		record = record[:cap(record)]
	}
	return record, nil
}

func (e *largeEntry) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errEntrySize
	}
	return fmt.Errorf("decompress with %v: %w", e.codec, err)
}
