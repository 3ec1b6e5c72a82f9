package compress

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/runnel/runnel/transport"
)

// TestMain fixes the seed before flags are parsed, so -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func codecs() []transport.Compression {
	return []transport.Compression{transport.NoCompression, transport.Gzip, transport.Snappy, transport.LZ4, transport.Zstd}
}

func eachCodec(t *testing.T, test func(*testing.T, transport.Compression)) {
	for _, codec := range codecs() {
		t.Run(codec.String(), func(t *testing.T) { test(t, codec) })
	}
}

// orders returns compressible text.
func orders(size int) []byte {
	var out []byte
	for i := 0; len(out) < size; i++ {
		out = fmt.Appendf(out, `{"order":%d,"state":"placed","currency":"EUR"}`, i%997)
	}
	return out[:size]
}

func compressed(t testing.TB, codec transport.Compression, src []byte) []byte {
	out, err := new(Compressor).Append(nil, codec, src)
	require.NoError(t, err)
	return out
}

func fromHex(t *testing.T, text string) []byte {
	out, err := hex.DecodeString(text)
	require.NoError(t, err)
	return out
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestRoundTripWithReusedState(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var (
		compressor   Compressor
		decompressor Decompressor
	)
	text, noise := orders(3<<20), make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	sizes := rapid.OneOf(rapid.IntRange(0, 2000), rapid.SampledFrom([]int{0, 1 << 16, 1<<16 + 1, trustedSize, trustedSize + 1, 3 << 20}))
	rapid.Check(t, func(t *rapid.T) {
		codec, src := rapid.SampledFrom(codecs()).Draw(t, "codec"), text
		if rapid.Bool().Draw(t, "incompressible") {
			src = noise
		}
		src = src[:sizes.Draw(t, "size")]

		out, err := compressor.Append([]byte("before"), codec, src)
		require.NoError(t, err)
		entry, found := bytes.CutPrefix(out, []byte("before"))
		require.True(t, found)

		if len(src) > 0 && rapid.Bool().Draw(t, "fail first") {
			_, err := decompressor.Decompress(codec, entry[:len(entry)/2], len(src)+1)
			require.Error(t, err)
		}
		got, err := decompressor.Decompress(codec, entry, len(src))
		require.NoError(t, err)
		clear(entry)
		require.True(t, bytes.Equal(src, got))
		require.Equal(t, len(src), cap(got))
	})
}

func TestResultsOutliveLaterCalls(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec transport.Compression) {
		var decompressor Decompressor
		first, err := decompressor.Decompress(codec, compressed(t, codec, []byte("first")), 5)
		require.NoError(t, err)
		_, err = decompressor.Decompress(codec, compressed(t, codec, []byte("other")), 5)
		require.NoError(t, err)
		assert.Equal(t, "first", string(first))
	})
}

func TestWritesTheSharedFraming(t *testing.T) {
	src := orders(200_000)
	for codec, opening := range map[transport.Compression]string{
		transport.Gzip:   "\x1f\x8b\x08",
		transport.Snappy: "\xff\x06\x00\x00sNaPpY",
		transport.LZ4:    "\x04\x22\x4d\x18\x64\x40", // independent blocks, as Java needs, of 64 KiB
		transport.Zstd:   "\x28\xb5\x2f\xfd",
	} {
		entry := compressed(t, codec, src)
		assert.Equal(t, opening, string(entry[:len(opening)]), codec)
		assert.Less(t, len(entry), len(src)/3, codec)
	}

	reader, err := gzip.NewReader(bytes.NewReader(compressed(t, transport.Gzip, src)))
	require.NoError(t, err)
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(src, got))
}

// The Go stream client streams with default settings, and flushes before closing.
func TestReadsEntriesWrittenLikeTheGoClients(t *testing.T) {
	var entry bytes.Buffer
	zstdWriter, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	for codec, writer := range map[transport.Compression]interface {
		resettableWriter
		Flush() error
	}{
		transport.Gzip: gzip.NewWriter(nil), transport.Snappy: snappy.NewBufferedWriter(nil),
		transport.LZ4: lz4.NewWriter(nil), transport.Zstd: zstdWriter,
	} {
		for _, size := range []int{100, 200_000, 2 << 20} {
			src := orders(size)
			entry.Reset()
			writer.Reset(&entry)
			_, err := writer.Write(src)
			require.NoError(t, err)
			require.NoError(t, writer.Flush())
			require.NoError(t, writer.Close())

			got, err := new(Decompressor).Decompress(codec, entry.Bytes(), size)
			require.NoError(t, err, codec)
			assert.True(t, bytes.Equal(src, got), codec)
		}
	}
}

func TestWrongSizeIsAnError(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec transport.Compression) {
		var decompressor Decompressor
		for _, size := range []int{1000, 2 << 20} {
			entry := compressed(t, codec, orders(size))
			for _, claim := range []int{-1, 0, size / 2, size - 1, size + 1, MaxSize + 1} {
				got, err := decompressor.Decompress(codec, entry, claim)
				assert.Error(t, err, "%d claimed as %d", size, claim)
				assert.Nil(t, got)
			}
		}
	})
}

func TestFalseSizeAllocatesLittle(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec transport.Compression) {
		small, large := compressed(t, codec, orders(1000)), compressed(t, codec, make([]byte, 32<<20))
		for claim, entry := range map[int][]byte{MaxSize: small, 1000: large} {
			assert.Less(t, allocatedBy(func() {
				_, err := new(Decompressor).Decompress(codec, entry, claim)
				assert.Error(t, err)
			}), uint64(2<<20), claim)
		}
	})
}

func TestOversizedWindowsAndBlocksAreRefused(t *testing.T) {
	var s2Entry bytes.Buffer
	writer := s2.NewWriter(&s2Entry, s2.WriterConcurrency(1))
	_, err := writer.Write(make([]byte, 1<<20))
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	for name, c := range map[string]struct {
		codec transport.Compression
		entry []byte
		size  int
	}{
		"zstd window of 256 MiB":  {transport.Zstd, fromHex(t, "28b52ffd009009000078"), MaxSize},
		"zstd segment of 256 MiB": {transport.Zstd, fromHex(t, "28b52ffda00000001009000078"), MaxSize},
		"zstd segment above size": {transport.Zstd, fromHex(t, "28b52ffda00000001009000078"), 1},
		"zstd run of 128 MiB":     {transport.Zstd, fromHex(t, "28b52ffd0058"+strings.Repeat("02001078", 1023)+"03001078"), 1000},
		"lz4 block of 256 MiB":    {transport.LZ4, fromHex(t, "04224d186440a70000001078"), MaxSize},
		"snappy block of 1 MiB":   {transport.Snappy, s2Entry.Bytes(), 1 << 20},
	} {
		assert.Less(t, allocatedBy(func() {
			_, err := new(Decompressor).Decompress(c.codec, c.entry, c.size)
			assert.Error(t, err, name)
		}), uint64(2<<20), name)
	}
}

func TestDamageNeverYieldsOtherData(t *testing.T) {
	src := orders(500)
	var decompressor Decompressor
	for _, codec := range codecs()[1:] {
		entry := compressed(t, codec, src)
		for at := range entry {
			flipped := bytes.Clone(entry)
			flipped[at] ^= 0x04
			for _, damaged := range [][]byte{entry[:at], flipped} {
				// Some bytes, such as gzip's time, have no bearing on the data.
				if got, err := decompressor.Decompress(codec, damaged, len(src)); err == nil {
					require.Equal(t, src, got, "%v at %d", codec, at)
				} else {
					require.NotErrorIs(t, err, io.EOF)
				}
			}
		}
	}
}

func TestUnknownCodec(t *testing.T) {
	out, err := new(Compressor).Append([]byte("before"), 5, []byte("x"))
	require.ErrorIs(t, err, errUnknownCodec)
	assert.Equal(t, "before", string(out))

	_, err = new(Decompressor).Decompress(5, []byte("x"), 1)
	assert.ErrorIs(t, err, errUnknownCodec)
}

func FuzzDecompress(f *testing.F) {
	src := orders(300)
	sound := map[transport.Compression][]byte{}
	for _, codec := range codecs() {
		sound[codec] = compressed(f, codec, src)
		f.Add(uint8(codec), sound[codec], len(src))
		f.Add(uint8(codec), sound[codec], MaxSize)
	}
	var decompressor Decompressor
	f.Fuzz(func(t *testing.T, number uint8, entry []byte, size int) {
		codec := transport.Compression(int(number) % len(sound))
		if got, err := decompressor.Decompress(codec, entry, size); err == nil {
			require.Len(t, got, size)
		}
		got, err := decompressor.Decompress(codec, sound[codec], len(src))
		require.NoError(t, err, "an entry must not spoil the next")
		require.Equal(t, src, got)
	})
}

func BenchmarkCodecs(b *testing.B) {
	src := orders(64 << 10)
	for _, codec := range codecs()[1:] {
		entry := compressed(b, codec, src)
		measure := func(name string, call func() ([]byte, error)) {
			b.Run(codec.String()+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(src)))
				for b.Loop() {
					if _, err := call(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		compressor, decompressor, buffer := new(Compressor), new(Decompressor), make([]byte, 0, len(src))
		measure("append", func() ([]byte, error) { return compressor.Append(buffer, codec, src) })
		measure("decompress", func() ([]byte, error) { return decompressor.Decompress(codec, entry, len(src)) })
	}
}
