package compress

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/runnel/runnel/transport"
)

const (
	// A claimed size is believed up to the greater of trustedSize and
	// trustedRatio times the input. Beyond that, data has to arrive first.
	trustedSize  = 256 << 10
	trustedRatio = 8
	growthFactor = 4

	// maxSnappyBlock is the limit of the framing format. The LZ4 format limits
	// its own blocks, to 4 MiB (8 MiB in legacy frames).
	maxSnappyBlock = 64 << 10
	// maxZstdWindow is what RFC 8878 asks decoders to support, and what the Go
	// stream client declares.
	maxZstdWindow = 8 << 20
	// zstdSlack is spare room that lets the decoder copy in whole words.
	zstdSlack = 16
)

// Decompressor keeps each codec's state from its first use on. The zero value is
// ready for use by one goroutine. It starts no others and needs no closing.
type Decompressor struct {
	input  bytes.Reader
	gzip   *gzip.Reader
	snappy *s2.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// Decompress returns the content of src in a new slice. It fails unless that is
// exactly size bytes, which is the entry's own claim and may be false.
func (d *Decompressor) Decompress(codec transport.Compression, src []byte, size int) ([]byte, error) {
	out, err := d.decompress(codec, src, size)
	if err == nil && len(out) != size {
		err = errWrongSize(len(out), size)
	}
	if err != nil {
		return nil, fmt.Errorf("decompress with %v: %w", codec, err)
	}
	return out[:size:size], nil
}

func (d *Decompressor) decompress(codec transport.Compression, src []byte, size int) ([]byte, error) {
	if size < 0 || size > MaxSize {
		return nil, errSizeOutOfRange(size)
	}
	trusted := min(size, max(trustedSize, trustedRatio*min(len(src), MaxSize/trustedRatio)))
	switch {
	case codec == transport.NoCompression && len(src) != size:
		return nil, errWrongSize(len(src), size)
	case codec == transport.NoCompression:
		return bytes.Clone(src), nil
	case codec == transport.Zstd && size == trusted:
		if err := d.needZstd(); err != nil {
			return nil, err
		}
		// Decoding in place needs no window, however large the frame declares it.
		return d.zstd.DecodeAll(src, make([]byte, 0, size+zstdSlack))
	}
	defer d.input.Reset(nil)
	content, err := d.Open(codec, src)
	if err != nil {
		return nil, err
	}
	return readPast(content, size, trusted)
}

// Open returns a reader of the content of src, which is valid until the next call of
// either method. It has verified the codec's checksum only when it returns io.EOF.
func (d *Decompressor) Open(codec transport.Compression, src []byte) (io.Reader, error) {
	d.input.Reset(src)
	switch codec {
	case transport.Gzip:
		if d.gzip == nil {
			d.gzip = new(gzip.Reader)
		}
		return d.gzip, noEOF(d.gzip.Reset(&d.input))
	case transport.Snappy:
		if d.snappy == nil {
			d.snappy = s2.NewReader(nil, s2.ReaderMaxBlockSize(maxSnappyBlock))
		}
		d.snappy.Reset(&d.input)
		return d.snappy, nil
	case transport.LZ4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(&d.input)
		return d.lz4, nil
	case transport.Zstd:
		if err := d.needZstd(); err != nil {
			return nil, err
		}
		return d.zstd, d.zstd.Reset(&d.input)
	}
	return nil, errUnknownCodec
}

func (d *Decompressor) needZstd() (err error) {
	if d.zstd == nil {
		d.zstd, err = zstd.NewReader(nil,
			zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecodeAllCapLimit(true))
	}
	return err
}

// readPast reads to the end of r, or to one byte past size. Asking for that byte
// exposes surplus data, and makes the codec verify its checksum.
func readPast(r io.Reader, size, trusted int) ([]byte, error) {
	out := make([]byte, 0, trusted+1)
	for len(out) <= size {
		if len(out) == cap(out) {
			out = append(make([]byte, 0, min(growthFactor*len(out), size+1)), out...)
		}
		n, err := r.Read(out[len(out):cap(out)])
		out = out[:len(out)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

// noEOF keeps an empty entry from looking like the end of a connection.
func noEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
