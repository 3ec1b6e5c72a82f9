// Package compress compresses the entries that hold many messages, in the formats
// that RabbitMQ's stream clients share: gzip, framed Snappy, LZ4 frames and
// Zstandard frames.
package compress

import (
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/runnel/runnel/transport"
)

// MaxSize is the most that an entry may hold when uncompressed.
const MaxSize = 256 << 20

// zstdWriteWindow covers an entry that fills the default frame.
const zstdWriteWindow = 1 << 20

// Compressor keeps each codec's state from its first use on. The zero value is
// ready for use by one goroutine. It starts no others and needs no closing.
type Compressor struct {
	output appender
	gzip   *gzip.Writer
	snappy *s2.Writer
	lz4    *lz4.Writer
	zstd   *zstd.Encoder
}

// Append appends src to dst, compressed. After an error it returns dst as it was.
func (c *Compressor) Append(dst []byte, codec transport.Compression, src []byte) ([]byte, error) {
	out, err := c.compress(dst, codec, src)
	if err != nil {
		return dst, fmt.Errorf("compress with %v: %w", codec, err)
	}
	return out, nil
}

func (c *Compressor) compress(dst []byte, codec transport.Compression, src []byte) ([]byte, error) {
	if len(src) > MaxSize {
		return nil, errSizeOutOfRange(len(src))
	}
	switch codec {
	case transport.NoCompression:
		return append(dst, src...), nil
	case transport.Gzip:
		if c.gzip == nil {
			c.gzip = gzip.NewWriter(nil)
		}
		return c.stream(c.gzip, dst, src)
	case transport.Snappy:
		if c.snappy == nil {
			c.snappy = s2.NewWriter(nil, s2.WriterSnappyCompat(), s2.WriterConcurrency(1))
		}
		return c.stream(c.snappy, dst, src)
	case transport.LZ4:
		if c.lz4 == nil {
			// Readers allocate a whole block, and the default is 4 MiB.
			writer := lz4.NewWriter(nil)
			if err := writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ConcurrencyOption(1)); err != nil {
				return nil, err
			}
			c.lz4 = writer
		}
		return c.stream(c.lz4, dst, src)
	case transport.Zstd:
		if c.zstd == nil {
			encoder, err := zstd.NewWriter(nil,
				zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWriteWindow), zstd.WithZeroFrames(true))
			if err != nil {
				return nil, err
			}
			c.zstd = encoder
		}
		return c.zstd.EncodeAll(src, dst), nil
	}
	return nil, errUnknownCodec
}

type resettableWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

func (c *Compressor) stream(writer resettableWriter, dst, src []byte) ([]byte, error) {
	c.output = dst
	defer func() { c.output = nil }()
	writer.Reset(&c.output)
	if _, err := writer.Write(src); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return c.output, nil
}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}
