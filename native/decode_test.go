package native

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// compressedChunk has equal entries, each of one message and then padding.
func compressedChunk(t *testing.T, entries int, body []byte, padding int) wire.Chunk {
	plain := append(wire.Frame{}.Blob(string(amqp10.Append(nil, &transport.Message{Body: body}))), make([]byte, padding)...)
	stored, err := new(compress.Compressor).Append(nil, transport.Zstd, plain)
	require.NoError(t, err)
	data := slices.Repeat(wire.Frame{wire.SubEntryFlag | byte(transport.Zstd)<<4}.Uint16(1).Uint32(uint32(len(plain))).Blob(string(stored)), entries)
	header := make([]byte, 48)
	header[0] = 5 << 4
	binary.BigEndian.PutUint32(header[4:], uint32(entries))
	binary.BigEndian.PutUint32(header[32:], crc32.ChecksumIEEE(data))
	binary.BigEndian.PutUint32(header[36:], uint32(len(data)))
	chunk, err := wire.ParseChunk(append(header, data...))
	require.NoError(t, err)
	return chunk
}

func TestFindingTheEndUnpacksAtMostOneSmallEntry(t *testing.T) {
	for size, partial := range map[int]bool{1 << 20: false, 8 << 20: true} {
		chunk := compressedChunk(t, 50, make([]byte, size), 0)
		assert.Less(t, streamtest.Allocated(func() {
			last := lastMessage("s", chunk)
			assert.Equal(t, []any{uint64(49), partial, !partial}, []any{last.Offset, last.Partial, len(last.Body) == size})
		}), 8<<20)
	}
}

func TestADeliveryCountsAllThatItsMessagesKeepAlive(t *testing.T) {
	var d chunkDecoder
	d.records.Start(compressedChunk(t, 50, []byte("small"), deliveryBytes))
	n, err := d.decode(make([]transport.Message, 50))
	require.NoError(t, err)
	assert.Equal(t, 1, n)
	assert.Greater(t, d.expanded(), deliveryBytes)
}
