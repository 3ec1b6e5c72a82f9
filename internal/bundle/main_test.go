package bundle

import (
	"bytes"
	"context"
	"flag"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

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

// link records what is sent, and confirms as it is told. Its batches hold two messages.
type link struct {
	sent     []transport.Message
	confirms []int
}

func (l *link) NewBatch() transport.Batch { return new(linkBatch) }
func (l *link) Close() error              { return nil }

func (l *link) Send(_ context.Context, b transport.Batch) error {
	if b.Size() == 0 {
		return transport.ErrInvalidConfig
	}
	l.sent = append(l.sent, *b.(*linkBatch)...)
	return nil
}

func (l *link) Confirmed(context.Context) (batches int, err error) {
	if len(l.confirms) == 0 {
		return 0, transport.ErrUnavailable
	}
	batches, l.confirms = l.confirms[0], l.confirms[1:]
	return batches, nil
}

type linkBatch []transport.Message

func (b *linkBatch) Size() int { return len(*b) }
func (b *linkBatch) Reset()    { *b = nil }

func (b *linkBatch) Append(m transport.Message) bool {
	if len(*b) == 2 {
		return false
	}
	m.Body, m.Headers = bytes.Clone(m.Body), maps.Clone(m.Headers)
	*b = append(*b, m)
	return true
}

func (b *linkBatch) DropThrough(sequence uint64) {
	*b = slices.DeleteFunc(*b, func(m transport.Message) bool { return m.Sequence <= sequence })
}

// store returns what a producer stores for the messages.
func store(t require.TestingT, codec transport.Compression, messages ...transport.Message) []transport.Message {
	var l link
	p := NewPublisher(&l, codec)
	b := p.NewBatch()
	for _, m := range messages {
		if !b.Append(m) {
			require.NoError(t, p.Send(context.Background(), b))
			b.Reset()
			require.True(t, b.Append(m), "an empty batch takes any message")
		}
	}
	require.NoError(t, p.Send(context.Background(), b))
	return l.sent
}

// open returns what a reader delivers for stored messages, without each Index.
func open(t require.TestingT, stored ...transport.Message) (all []transport.Message) {
	var r Reader
	for _, m := range stored {
		if !Is(&m) {
			all = append(all, m)
			continue
		}
		require.NoError(t, r.Open(&m))
		messages := make([]transport.Message, r.Left())
		r.Read(messages[:1])
		r.Read(messages[1:])
		for i := range messages {
			require.Equal(t, i, messages[i].Index)
			messages[i].Index = 0
		}
		all = append(all, messages...)
	}
	return all
}

// named returns a named producer's messages from 1 on, with these filter values.
func named(filters ...string) (messages []transport.Message) {
	for i, filter := range filters {
		messages = append(messages, transport.Message{Body: []byte(strconv.Itoa(i + 1)), Filter: filter, Producer: "writer", Sequence: uint64(i + 1)})
	}
	return messages
}

func withBody(body []byte) transport.Message {
	return transport.Message{Body: body, Headers: map[string]any{"x-runnel-bundle": "v1"}}
}
