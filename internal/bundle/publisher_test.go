package bundle

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/transport"
)

func anyMessage(t *rapid.T) (m transport.Message) {
	if size := rapid.SampledFrom([]int{0, 1, 100, 255, 256, 5000, 100_000}).Draw(t, "size"); size > 0 {
		m.Body = bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, size)
	}
	m.Filter = rapid.SampledFrom([]string{"", "", "", "red"}).Draw(t, "filter")
	if rapid.Bool().Draw(t, "bare") {
		return m
	}
	for _, field := range []*string{&m.Key, &m.ID, &m.CorrelationID, &m.ContentType, &m.ContentEncoding, &m.Type, &m.AppID} {
		*field = rapid.StringMatching(`[a-z]{0,9}|f{255}`).Draw(t, "field")
	}
	m.Time = time.Unix(rapid.Int64Range(0, 1<<32).Draw(t, "time"), 0).UTC()
	m.Headers = rapid.MapOfN(rapid.StringMatching(`[a-w]{1,5}`), rapid.SampledFrom([]any{
		nil, true, int8(-1), int16(2), int32(3), int64(4), uint8(5), uint16(6), uint32(7), float32(1.5), math.Pi, "text", m.Time,
	}), 1, 5).Draw(t, "headers")
	return m
}

func TestEveryFieldSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.SliceOfN(rapid.Custom(anyMessage), 1, 60).Draw(t, "messages")
		producer, sequence := rapid.SampledFrom([]string{"", "writer"}).Draw(t, "producer"), uint64(0)
		for i := range sent {
			sequence += rapid.SampledFrom([]uint64{1, 1, 2, 1 << 40}).Draw(t, "step")
			if producer != "" || rapid.Bool().Draw(t, "numbered") {
				sent[i].Producer, sent[i].Sequence = producer, sequence
			}
		}
		stored := store(t, rapid.SampledFrom(codecs()).Draw(t, "codec"), sent...)
		require.Equal(t, sent, open(t, stored...))
		for _, m := range stored {
			inside := open(t, m)
			require.Equal(t, len(inside) > 1, Is(&m), "a lone message is plain")
			if producer != "" {
				require.Equal(t, inside[len(inside)-1].Sequence, m.Sequence, "the broker deduplicates by the last")
			}
		}
	})
}

func TestBundlesStayWithinTheLimits(t *testing.T) {
	headers := map[string]any{}
	for key := range strings.SplitSeq("abcdefghi", "") {
		headers[key] = strings.Repeat("h", 4096)
	}
	for count, m := range map[int]transport.Message{
		70_000: {}, 100: {Headers: headers}, 20: {Body: make([]byte, 200_000), Headers: headers}, 2: {Body: make([]byte, transport.MaxBodyBytes)},
	} {
		stored := store(t, transport.NoCompression, slices.Repeat([]transport.Message{m}, count)...)
		assert.Equal(t, count, len(open(t, stored...)))
		for _, m := range stored {
			assert.LessOrEqual(t, len(m.Body), transport.MaxBodyBytes)
		}
	}
}

func TestWhatDoesNotShrinkIsNotCompressed(t *testing.T) {
	noise := make([]byte, 2000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	sent := []transport.Message{{Body: noise[:1000]}, {Body: noise[1000:]}}
	assert.Equal(t, store(t, transport.NoCompression, sent...), store(t, transport.Gzip, sent...))
}

func TestAPartIsNeverBundled(t *testing.T) {
	var last transport.Message
	for last = range split.Parts(transport.Message{Body: make([]byte, transport.MaxBodyBytes+1)}, transport.MaxBodyBytes) {
		continue
	}
	stored := store(t, transport.NoCompression, transport.Message{}, transport.Message{}, last, transport.Message{}, transport.Message{})
	require.Len(t, stored, 3)
	assert.Equal(t, last, stored[1])
}

func filled(t *testing.T, p transport.Publisher, messages []transport.Message) transport.Batch {
	b := p.NewBatch()
	for _, m := range messages {
		require.True(t, b.Append(m))
	}
	return b
}

func TestAResendIsNeverRegrouped(t *testing.T) {
	var first link
	p := NewPublisher(&first, transport.Zstd)
	b := filled(t, p, named("a", "a", "a", "b", "c", "c", "d", "d", "e", "e"))
	require.NoError(t, p.Send(t.Context(), b))
	require.Len(t, first.sent, 5)

	for _, c := range []struct{ stored, dropped int }{{0, 0}, {2, 0}, {3, 1}, {4, 2}, {5, 2}, {8, 4}} {
		var next link
		b.DropThrough(uint64(c.stored))
		p := NewPublisher(&next, transport.Zstd)
		require.NoError(t, p.Send(t.Context(), b))
		assert.Equal(t, first.sent[c.dropped:], next.sent, "after sequence %d", c.stored)

		next.confirms = []int{3 - c.dropped/2}
		confirmed, err := p.Confirmed(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 1, confirmed)
	}
}

func TestABatchIsConfirmedWithTheLastOfItsLinksBatches(t *testing.T) {
	for _, c := range []struct{ confirms, want []int }{
		{[]int{1, 1}, nil}, {[]int{1, 1, 1, 1, 1, 1}, []int{1, 1, 1}}, {[]int{2, 3}, []int{2}}, {[]int{5, 1}, []int{2, 1}}, {[]int{6}, []int{3}},
	} {
		p := NewPublisher(&link{confirms: c.confirms}, transport.NoCompression)
		for _, filters := range []string{"abcde", "aaa", "abc"} { // 3, 1 and 2 of the link's batches
			require.NoError(t, p.Send(t.Context(), filled(t, p, named(strings.Split(filters, "")...))))
		}
		var got []int
		batches, err := p.Confirmed(t.Context())
		for ; err == nil; batches, err = p.Confirmed(t.Context()) {
			got = append(got, batches)
		}
		assert.ErrorIs(t, err, transport.ErrUnavailable)
		assert.Equal(t, c.want, got, "for %v", c.confirms)
	}
}

func TestMessagesWithoutHeadersCostNoAllocation(t *testing.T) {
	sent := named(make([]string, 500)...)
	var b batch
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		b.Reset()
		for _, m := range sent {
			b.Append(m)
		}
	}))

	var r Reader
	stored, got := store(t, transport.NoCompression, sent...)[0], make([]transport.Message, 400)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		clear(got)
		_ = r.Open(&stored)
		r.Skip(100)
		r.Read(got)
	}))
	assert.EqualValues(t, 101, got[0].Sequence)
}
