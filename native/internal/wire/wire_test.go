package wire

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"runtime"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/transport"
)

func simple(records ...string) (entries Frame) {
	for _, record := range records {
		entries = entries.Blob(record)
	}
	return entries
}

func packed(t testing.TB, codec transport.Compression, records ...string) Frame {
	plain := simple(records...)
	body := []byte(plain)
	if codec != transport.NoCompression {
		var err error
		body, err = new(compress.Compressor).Append(nil, codec, plain)
		require.NoError(t, err)
	}
	return Frame{}.Uint8(SubEntryFlag | uint8(codec)<<4).Uint16(uint16(len(records))).Uint32(uint32(len(plain))).Blob(string(body))
}

func chunkOf(first uint64, records uint32, data []byte) []byte {
	header := Frame{chunkMagic << 4, 0}.Uint16(0).Uint32(records).Uint64(0).Uint64(1).Uint64(first).
		Uint32(crc32.ChecksumIEEE(data)).Uint32(uint32(len(data))).Uint32(0).Uint32(0)
	return append(header, data...)
}

func walk(content []byte) (records []string, err error) {
	chunk, err := ParseChunk(content)
	if err != nil {
		return nil, err
	}
	var r Records
	for r.Start(chunk); r.Left() > 0; {
		record, err := r.Next()
		if err != nil {
			return records, err
		}
		records = append(records, string(record))
	}
	return records, nil
}

func mixedEntries(t testing.TB) []byte {
	return slices.Concat(simple("a", ""), packed(t, transport.NoCompression, "b", "c"), packed(t, transport.NoCompression),
		packed(t, transport.Zstd, "d"), packed(t, transport.Gzip, "e", "f"), simple("g"))
}

func TestRecordsWalkEveryKindOfEntry(t *testing.T) {
	records, err := walk(chunkOf(40, 8, mixedEntries(t)))
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "", "b", "c", "d", "e", "f", "g"}, records)
}

func TestAnyChangedByteOfDataFailsTheChecksum(t *testing.T) {
	content := chunkOf(40, 8, mixedEntries(t))
	for i := chunkHeaderSize; i < len(content); i++ {
		content[i] ^= 1
		_, err := ParseChunk(content)
		require.ErrorContains(t, err, "offset 40 fails its checksum")
		content[i] ^= 1
	}
}

func TestFalseSizesEndTheWalkAfterTheSoundRecords(t *testing.T) {
	overcounted, bomb := packed(t, transport.NoCompression, "x"), packed(t, transport.Gzip, "x")
	binary.BigEndian.PutUint16(overcounted[1:], 2)
	binary.BigEndian.PutUint32(bomb[3:], 1<<32-1)
	for name, c := range map[string]struct {
		rest  []byte
		sound []string
	}{
		"too few records":       {nil, []string{"a"}},
		"record past the end":   {Frame{}.Uint32(1<<31 - 1), []string{"a"}},
		"entry past the end":    {packed(t, transport.NoCompression, "xx")[:13], []string{"a"}},
		"entry counts too many": {overcounted, []string{"a", "x"}},
		"entry exceeds chunk":   {packed(t, transport.NoCompression, "1", "2", "3"), []string{"a"}},
		"huge plain size":       {bomb, []string{"a"}},
	} {
		records, err := walk(chunkOf(0, 3, append(simple("a"), c.rest...)))
		assert.Error(t, err, name)
		assert.Equal(t, c.sound, records, name)
	}
}

func TestReaderSkipsWhatIsLeftUnread(t *testing.T) {
	stream := slices.Concat(NewCommand(Deliver).Uint8(7).Blob("skipped").Bytes(), NewResponse(Open, 9).Texts("x", "y").Bytes())
	r := NewReader(iotest.OneByteReader(bytes.NewReader(stream)))
	key, err := r.Next()
	require.NoError(t, err)
	id, err := r.Uint8()
	require.NoError(t, err)
	assert.Equal(t, []any{Deliver, uint8(7), 11}, []any{key, id, r.Len()})

	key, err = r.Next()
	require.NoError(t, err)
	content, err := r.Borrow()
	require.NoError(t, err)
	f := NewFields(content)
	assert.Equal(t, []any{Open | Response, uint32(9), OK, []string{"x", "y"}, nil}, []any{key, f.Uint32(), f.Code(), f.Texts(), f.Err()})
	assert.Zero(t, f.Uint64())
	assert.ErrorIs(t, f.Err(), ErrMalformed)
}

func TestAFalseFrameSizeCostsLittle(t *testing.T) {
	claim := func(size uint32, key Key) *Reader {
		return NewReader(bytes.NewReader(Frame{}.Uint32(size).Uint16(uint16(key)).Uint16(1).Blob("little")))
	}
	for _, r := range []*Reader{claim(3, Heartbeat), claim(MaxControlSize+1, Metadata), claim(MaxChunkSize+1, Deliver)} {
		_, err := r.Next()
		assert.ErrorIs(t, err, ErrMalformed)
	}

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := claim(MaxChunkSize, Deliver)
	_, err := r.Next()
	require.NoError(t, err)
	_, err = r.Rest(nil)
	runtime.ReadMemStats(&after)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*trustedSize))
}

func TestAFrameLargerThanTheTrustedSizeArrivesWhole(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789"), trustedSize/4)
	r := NewReader(bytes.NewReader(append(NewCommand(Deliver), body...).Bytes()))
	_, err := r.Next()
	require.NoError(t, err)
	content, err := r.Rest(nil)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(body, content))
}

func metadataReply() Frame {
	return Frame{}.Uint32(2).Uint16(0).Text("a").Uint32(1).Uint16(1).Text("::1").Uint32(2).
		Uint32(1).Text("s").Uint16(uint16(OK)).Uint16(1).Uint32(2).Uint16(0).Uint16(9)
}

func TestTopology(t *testing.T) {
	assert.Equal(t, Topology{Code: OK, Leader: "[::1]:2", Replicas: []string{"a:1"}}, NewFields(metadataReply()).Topology())
}

func FuzzFrames(f *testing.F) {
	f.Add(append(NewCommand(Metadata|Response), metadataReply()...).Bytes())
	f.Add(append(NewCommand(Deliver), chunkOf(0, 8, mixedEntries(f))...).Bytes())
	f.Add(NewCommand(PublishConfirm).Uint32(2).Uint64(1).Uint64(2).Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		for r, seen := NewReader(bytes.NewReader(stream)), 0; ; {
			if _, err := r.Next(); err != nil {
				return
			}
			content, err := r.Borrow()
			if err != nil {
				return
			}
			seen += HeaderSize + len(content)
			require.LessOrEqual(t, seen, len(stream))
			require.LessOrEqual(t, len(NewFields(content).Texts()), len(content))
			require.LessOrEqual(t, len(NewFields(content).Properties()), len(content))
			require.LessOrEqual(t, len(NewFields(content).Topology().Replicas), len(content))
			NewFields(content).Stats()
			NewFields(content).HighestID()
			_, _ = walk(content)
		}
	})
}

// The checksum is made to fit, so that the fuzzer gets past it.
func FuzzRecords(f *testing.F) {
	f.Add(uint64(40), uint32(8), mixedEntries(f))
	f.Add(uint64(1<<64-1), uint32(2), []byte(slices.Concat(packed(f, transport.Snappy, "a"), packed(f, transport.LZ4, "b"))))
	f.Fuzz(func(t *testing.T, first uint64, count uint32, data []byte) {
		records, err := walk(chunkOf(first, count, data))
		require.Equal(t, err == nil, len(records) == int(count))
	})
}
