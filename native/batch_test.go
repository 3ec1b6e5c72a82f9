package native

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/compress"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

func sealed(t *testing.T, b *batch) []byte {
	require.NoError(t, b.seal(new(compress.Compressor), new([]byte)))
	return bytes.Clone(wire.Frame(b.frame).Bytes())
}

func batchOf(t *testing.T, config transport.PublisherConfig, messages ...transport.Message) *batch {
	b := &batch{config: &config, limit: 1 << 20}
	for _, m := range messages {
		require.True(t, b.Append(m))
	}
	return b
}

func TestDropThroughLeavesTheFrameOfTheRest(t *testing.T) {
	named := transport.PublisherConfig{Name: "p"}
	for _, filter := range []string{"", "label"} {
		messages := []transport.Message{
			{Sequence: 2, Filter: filter, Body: []byte("a")}, {Sequence: 4}, {Sequence: 6, Filter: filter, Body: []byte("ccc")},
		}
		b := batchOf(t, named, messages...)
		whole := sealed(t, b)
		b.DropThrough(1)
		assert.Equal(t, whole, sealed(t, b))
		b.DropThrough(5)
		assert.Equal(t, sealed(t, batchOf(t, named, messages[2])), sealed(t, b))
		assert.Equal(t, uint64(6), b.lastID())
		b.DropThrough(6)
		assert.Zero(t, b.Size())
	}
}

func TestAPackedBatchIsResentAsItWas(t *testing.T) {
	b := batchOf(t, transport.PublisherConfig{Name: "p", Compression: transport.Gzip}, transport.Message{Sequence: 1}, transport.Message{Sequence: 2})
	first := sealed(t, b)
	b.DropThrough(1)
	assert.Equal(t, first, sealed(t, b))
	assert.Equal(t, uint64(2), b.lastID())
}

func TestABatchKeepsToTheBrokersFrameSize(t *testing.T) {
	for _, config := range []transport.PublisherConfig{{Name: "p"}, {Name: "p", Pack: true}} {
		first := transport.Message{Sequence: 1, Body: make([]byte, 100)}
		b := batchOf(t, config, first)
		b.limit = 200
		assert.False(t, b.Append(transport.Message{Sequence: 2, Key: string(bytes.Repeat([]byte("k"), 100))}))
		assert.Equal(t, sealed(t, batchOf(t, config, first)), sealed(t, b))
	}
}

func TestTheLargestMessageFitsTheDefaultFrame(t *testing.T) {
	short := string(bytes.Repeat([]byte("s"), 255))
	m := transport.Message{
		Body: make([]byte, transport.MaxBodyBytes), Sequence: 1, Producer: short, Key: short, Filter: short, ID: short,
		CorrelationID: short, ContentType: short, ContentEncoding: short, Type: short, AppID: short, Headers: map[string]any{},
	}
	for key := rune(0x800); m.Validate() == nil; key++ {
		m.Headers[string(key)] = int64(1) << 40
	}
	assert.Less(t, len(sealed(t, batchOf(t, transport.PublisherConfig{Name: short}, m))), 1<<20)
}

func TestAConfirmSettlesEverythingSentBeforeIt(t *testing.T) {
	const named, plain = 1, 2
	p := &publisher{awaited: []awaitedConfirm{{plain, 1}, {named, 10}, {plain, 2}, {named, 20}}}
	p.confirm(named, 9)
	assert.Zero(t, p.confirmed)
	p.confirm(named, 15)
	p.confirm(plain, 1)
	assert.Equal(t, 2, p.confirmed)
	assert.True(t, slices.Equal([]awaitedConfirm{{plain, 2}, {named, 20}}, p.awaited))
}
