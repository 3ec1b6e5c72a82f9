package wire

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

func started(t *testing.T, count uint32, entries ...Frame) *Records {
	chunk, err := ParseChunk(chunkOf(0, count, slices.Concat(entries...)))
	require.NoError(t, err)
	var r Records
	r.Start(chunk)
	return &r
}

func TestALargeEntryIsUnpackedOneRecordAtATime(t *testing.T) {
	want := append(slices.Repeat([]string{strings.Repeat("a", 1<<20)}, 24), "", "z")
	for _, codec := range []transport.Compression{transport.Gzip, transport.Snappy, transport.LZ4, transport.Zstd} {
		entry := packed(t, codec, want...)
		got, err := walk(chunkOf(0, uint32(len(want)+1), slices.Concat(entry, simple("after"))))
		require.NoError(t, err, codec)
		assert.True(t, slices.Equal(append(want, "after"), got), codec)

		r := started(t, uint32(len(want)), entry)
		assert.Less(t, streamtest.Allocated(func() {
			require.NoError(t, r.Skip(23))
			record, err := r.Next()
			require.NoError(t, err)
			assert.Equal(t, []int{1 << 20, 1 << 20, 24}, []int{len(record), r.Unpacked, int(r.Offset)})
		}), 12<<20, codec)
	}
}

func TestALargeEntryMustHoldWhatItClaims(t *testing.T) {
	sound := packed(t, transport.Gzip, strings.Repeat("a", wholeEntrySize), "z")
	for name, damage := range map[string]func(Frame){
		"more bytes":    func(e Frame) { binary.BigEndian.PutUint32(e[3:], binary.BigEndian.Uint32(e[3:])+1) },
		"fewer bytes":   func(e Frame) { binary.BigEndian.PutUint32(e[3:], binary.BigEndian.Uint32(e[3:])-1) },
		"more records":  func(e Frame) { e[2]++ },
		"fewer records": func(e Frame) { e[2]-- },
		"checksum":      func(e Frame) { e[len(e)-5]++ },
	} {
		entry := slices.Clone(sound)
		damage(entry)
		_, err := walk(chunkOf(0, uint32(entry[2]), entry))
		assert.Error(t, err, name)
	}
}

func TestARecordOutOfAllProportionIsRefusedAndCanBeSkipped(t *testing.T) {
	entry := packed(t, transport.Zstd, strings.Repeat("a", anyRecordSize+1), "z")
	r := started(t, 2, entry)
	assert.Less(t, streamtest.Allocated(func() {
		_, err := r.Next()
		assert.ErrorContains(t, err, "the limit for an entry of its size is 16777216")
	}), 8<<20)

	r = started(t, 2, entry)
	require.NoError(t, r.Skip(1))
	record, err := r.Next()
	require.NoError(t, err)
	assert.Equal(t, "z", string(record))

	_, err = started(t, 1, packed(t, transport.Snappy, strings.Repeat("a", anyRecordSize+1))).Next()
	assert.NoError(t, err, "it shrank no more than real data does")
}

func TestSkippedAndEmptyEntriesAreNotOpened(t *testing.T) {
	damaged, empty := packed(t, transport.Zstd, "a", "b"), packed(t, transport.Gzip)
	damaged[SubEntryHeaderSize]++
	empty[SubEntryHeaderSize]++
	r := started(t, 3, damaged, empty, simple("c"))
	require.NoError(t, r.Skip(2))
	record, err := r.Next()
	require.NoError(t, err)
	assert.Equal(t, "c", string(record))
}
