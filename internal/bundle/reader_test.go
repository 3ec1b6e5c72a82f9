package bundle

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/transport"
)

// sampleMessages are what each file of testdata holds.
func sampleMessages() []transport.Message {
	messages := named("red", "red", "red", "red")
	messages[1].Body, messages[2].Body, messages[3].Sequence = nil, []byte(strings.Repeat("order ", 100)), 9
	messages[0] = transport.Message{
		Body: []byte("body"), Headers: map[string]any{"count": int32(7)}, Key: "key", Filter: "red", Sequence: 1, Producer: "writer",
		ID: "id", CorrelationID: "correlation", ContentType: "text/plain", ContentEncoding: "identity", Type: "created", AppID: "shop",
		Time: time.Unix(1_700_000_000, 0).UTC(),
	}
	return messages
}

func sample(t testing.TB, codec transport.Compression) transport.Message {
	body, err := os.ReadFile("testdata/v1-" + codec.String() + ".bin")
	require.NoError(t, err)
	m := withBody(body)
	m.Filter, m.Producer, m.Sequence = "red", "writer", 9
	return m
}

// Such bytes are in users' streams. Add to the files, but never change them.
func TestStoredSamples(t *testing.T) {
	for _, codec := range codecs() {
		m := sample(t, codec)
		assert.Equal(t, 0x80|byte(codec)<<4, m.Body[0])
		assert.Equal(t, sampleMessages(), open(t, m), codec)
	}
	// A compressor's output may change with its version. The files have each Sequence as a
	// small long, and a producer writes a small ulong.
	want := sample(t, transport.NoCompression)
	want.Body = []byte(strings.ReplaceAll(string(want.Body), transport.SequenceHeader+"\x55", transport.SequenceHeader+"\x53"))
	assert.Equal(t, []transport.Message{want}, store(t, transport.NoCompression, sampleMessages()...))
}

// forged returns a bundle with any claims.
func forged(t testing.TB, codec transport.Compression, count uint16, unpacked uint32, records []byte) transport.Message {
	data, err := new(compress.Compressor).Append(nil, codec, records)
	require.NoError(t, err)
	body := binary.BigEndian.AppendUint16([]byte{0x80 | byte(codec)<<4}, count)
	body = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(body, unpacked), uint32(len(data)))
	return withBody(append(body, data...))
}

func record(m transport.Message) []byte {
	encoded := amqp10.Append(nil, &m)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...)
}

func TestDamageIsRefusedAndLeavesNothingToRead(t *testing.T) {
	var r Reader
	for _, codec := range codecs() {
		sound := sample(t, codec)
		damaged := [][]byte{append(bytes.Clone(sound.Body), 0), []byte(`{"only":"looks like a bundle"}`)}
		for at := range sound.Body {
			damaged = append(damaged, sound.Body[:at])
		}
		for bit := range 8 * prefixBytes {
			flipped := bytes.Clone(sound.Body)
			flipped[bit/8] ^= 1 << (bit % 8)
			damaged = append(damaged, flipped)
		}
		for _, body := range damaged {
			require.NoError(t, r.Open(&sound))
			require.Error(t, r.Open(new(withBody(body))), "%v: %x", codec, body)
			require.Zero(t, r.Left())
		}
	}
}

func TestRecordsMustFillTheBundleExactly(t *testing.T) {
	one := record(transport.Message{})
	for name, rest := range map[string][]byte{
		"missing": nil, "cut size": one[:3], "cut record": one[:len(one)-1], "huge size": {0xff, 0xff, 0xff, 0xff}, "surplus": slices.Concat(one, one),
	} {
		records := slices.Concat(one, rest)
		assert.ErrorIs(t, new(Reader).Open(new(forged(t, transport.Zstd, 2, uint32(len(records)), records))), errSizes, name)
	}
	assert.ErrorIs(t, new(Reader).Open(new(forged(t, transport.NoCompression, 0, 0, nil))), errSizes)
}

func TestAnotherVersionIsRefused(t *testing.T) {
	m := sample(t, transport.NoCompression)
	for _, other := range []any{"v2", "v1 ", "", nil, int64(1), []byte("v1"), map[string]any{}, strings.Repeat("v", 4096)} {
		m.Headers[header] = other
		require.True(t, Is(&m))
		err := new(Reader).Open(&m)
		require.ErrorContains(t, err, "version", "%v", other)
		assert.Less(t, len(err.Error()), 100)
	}
	assert.False(t, Is(&transport.Message{Body: m.Body, Headers: map[string]any{"runnel-bundle": "v1"}}))
}

func TestWhatCannotBeDecodedInsideIsPartial(t *testing.T) {
	nested := withBody(sample(t, transport.Zstd).Body)
	records := slices.Concat(record(nested), []byte("\x00\x00\x00\x04junk"), record(transport.Message{Key: "sound"}))
	nested.Partial = true
	assert.Equal(t, []transport.Message{nested, {Body: []byte("junk"), Partial: true}, {Key: "sound"}},
		open(t, forged(t, transport.NoCompression, 3, uint32(len(records)), records)))
}

func TestTheLimitsThemselvesAreAllowed(t *testing.T) {
	const overhead = 4 + 8
	for extra, allowed := range map[int]bool{0: true, 1: false} {
		records := record(transport.Message{Body: make([]byte, 4<<20-overhead+extra)})
		err := new(Reader).Open(new(forged(t, transport.Zstd, 1, uint32(len(records)), records)))
		assert.Equal(t, allowed, err == nil, "%d bytes: %v", len(records), err)
	}
	records := bytes.Repeat(record(transport.Message{}), math.MaxUint16)
	assert.Equal(t, math.MaxUint16, len(open(t, forged(t, transport.LZ4, math.MaxUint16, uint32(len(records)), records))))
}

func TestMemoryFollowsTheBytesThatArrive(t *testing.T) {
	one, zeros := record(transport.Message{}), make([]byte, 16<<20)
	for _, codec := range codecs() {
		for name, m := range map[string]transport.Message{
			"claims 4 GiB":          forged(t, codec, 1, math.MaxUint32, one),
			"claims the limit":      forged(t, codec, 1, maxUnpackedBytes, one),
			"claims many messages":  forged(t, codec, math.MaxUint16, uint32(len(one)), one),
			"holds more":            forged(t, codec, 1, 1000, zeros),
			"admits that it is big": forged(t, codec, 1, uint32(len(zeros)), zeros),
		} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := new(Reader).Open(&m)
			runtime.ReadMemStats(&after)
			assert.Error(t, err, "%v %s", codec, name)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), "%v %s", codec, name)
		}
	}
}

func FuzzOpen(f *testing.F) {
	for _, codec := range codecs() {
		f.Add(sample(f, codec).Body, uint8(1))
	}
	var r Reader
	sound := sample(f, transport.Zstd)
	f.Fuzz(func(t *testing.T, body []byte, skip uint8) {
		m := withBody(bytes.Clone(body))
		m.Producer = "writer"
		if len(body) >= prefixBytes && skip%2 == 1 { // or else few mutations would get past the prefix
			binary.BigEndian.PutUint32(m.Body[7:], uint32(len(body)-prefixBytes))
		}
		if r.Open(&m) == nil {
			count := int(binary.BigEndian.Uint16(body[1:]))
			require.Equal(t, count, r.Left())
			require.LessOrEqual(t, r.Size(), maxUnpackedBytes)
			r.Skip(int(skip))
			messages := make([]transport.Message, r.Left())
			r.Read(messages)
			for i := range messages {
				require.Equal(t, int(skip)+i, messages[i].Index)
				require.False(t, Is(&messages[i]))
			}
		}
		require.Zero(t, r.Left())
		require.Zero(t, r.Size())
		require.NoError(t, r.Open(&sound), "a bundle must not spoil the next")
	})
}
