package native

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
)

// deliver hands b a chunk with size bytes of entries.
func deliver(t *testing.T, b *backlog, size int) {
	const headerSize, checksumAt, sizeAt = 48, 32, 36
	chunk := make([]byte, headerSize+size)
	chunk[0] = 5 << 4
	binary.BigEndian.PutUint32(chunk[checksumAt:], crc32.ChecksumIEEE(chunk[headerSize:]))
	binary.BigEndian.PutUint32(chunk[sizeAt:], uint32(size))
	frames := wire.NewReader(bytes.NewReader(append(wire.NewCommand(wire.Deliver), chunk...).Bytes()))
	_, err := frames.Next()
	require.NoError(t, err)
	require.NoError(t, b.receive(frames))
}

// readAhead plays a broker that uses all its credit at once, against a reader that
// takes one chunk at a time. It returns the most chunks that were held.
func readAhead(t *testing.T, chunks int, sizeOf func(chunk int) int) (most int) {
	b := &backlog{maxChunks: defaultPrefetch, maxBytes: 1 << 20, arrived: wake.NewSignal()}
	b.restart()
	for sent, credit := 0, 1; sent < chunks; credit = b.nextDemand().credit {
		for ; credit > 0; credit, sent = credit-1, sent+1 {
			deliver(t, b, sizeOf(sent))
		}
		require.False(t, b.overflowed, "chunks were discarded after %d", sent)
		most = max(most, len(b.chunks)-b.head)
		b.take()
	}
	return most
}

func TestSmallChunksBeforeLargeOnesWasteNothing(t *testing.T) {
	readAhead(t, 200, func(chunk int) int {
		if chunk < 3 {
			return 10
		}
		return 40 << 10
	})
}

func TestTheWindowOpensFullyForSmallChunks(t *testing.T) {
	require.Equal(t, defaultPrefetch, readAhead(t, 3*defaultPrefetch, func(int) int { return 10 }))
}
