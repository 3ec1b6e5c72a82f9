package memory_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

const stream = "events"

func declare(t *testing.T, d transport.Declaration) *memory.Transport {
	broker := memory.New()
	d.Name = stream
	require.NoError(t, broker.Declare(t.Context(), d))
	return broker
}

func openPublisher(t *testing.T, broker *memory.Transport, name string) transport.Publisher {
	p, err := broker.OpenPublisher(t.Context(), transport.PublisherConfig{Stream: stream, Name: name})
	require.NoError(t, err)
	return p
}

func newBatch(t *testing.T, p transport.Publisher, messages ...transport.Message) transport.Batch {
	batch := p.NewBatch()
	for _, m := range messages {
		require.True(t, batch.Append(m))
	}
	return batch
}

func send(t *testing.T, p transport.Publisher, messages ...transport.Message) {
	require.NoError(t, p.Send(t.Context(), newBatch(t, p, messages...)))
}

func subscribe(t *testing.T, broker *memory.Transport, from transport.Position, filters ...string) transport.Subscription {
	s, err := broker.Subscribe(t.Context(), transport.SubscriptionConfig{Stream: stream, From: from, Filters: filters})
	require.NoError(t, err)
	return s
}

func first() transport.Position { return transport.Position{Kind: transport.AtFirst} }

func next(t *testing.T, s transport.Subscription) []transport.Message {
	var d transport.Delivery
	require.NoError(t, s.Next(t.Context(), &d))
	return d.Messages
}

func TestDeclareComparesText(t *testing.T) {
	broker := declare(t, transport.Declaration{MaxAge: "7D"})
	for d, want := range map[transport.Declaration]error{
		{Name: stream, MaxAge: "7D", FilterBytes: 32}: transport.ErrConflict,
		{Name: stream, MaxAge: "7D"}:                  nil,
		{Name: stream, MaxAge: "604800s"}:             transport.ErrConflict,
		{Name: stream}:                                transport.ErrConflict,
		{Name: stream, MaxAge: "7D", Partitions: 2}:   transport.ErrConflict,
		{Name: "other", MaxAge: "1d"}:                 transport.ErrInvalidConfig,
		{Name: "amq.other"}:                           transport.ErrInvalidConfig,
	} {
		assert.ErrorIs(t, broker.Declare(t.Context(), d), want, "%+v", d)
	}
}

func TestSuperStream(t *testing.T) {
	broker := declare(t, transport.Declaration{Partitions: 3})
	require.NoError(t, broker.Declare(t.Context(), transport.Declaration{Name: stream, Partitions: 5, MaxAge: "1h"}))
	require.NoError(t, broker.Delete(t.Context(), "events-1"))
	partitions, err := broker.Partitions(t.Context(), stream)
	require.NoError(t, err)
	assert.Equal(t, []string{"events-0", "events-2"}, partitions)

	require.NoError(t, broker.Delete(t.Context(), stream))
	for _, name := range []string{stream, "events-0"} {
		assert.ErrorIs(t, broker.Delete(t.Context(), name), transport.ErrStreamNotFound)
	}
}

func TestPositions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := declare(t, transport.Declaration{})
		_, found, err := broker.Resolve(t.Context(), stream, transport.Position{Kind: transport.AtLast})
		require.NoError(t, err)
		assert.False(t, found)

		p, start := openPublisher(t, broker, ""), time.Now()
		for range 3 {
			send(t, p, transport.Message{}, transport.Message{})
			time.Sleep(time.Second)
		}
		end, err := broker.End(t.Context(), stream)
		require.NoError(t, err)
		assert.Equal(t, transport.End{Next: 6, Last: &transport.Message{Stream: stream, Offset: 5}, Exact: true}, end)

		starts := map[transport.Subscription]uint64{}
		for at, want := range map[transport.Position]uint64{
			{Kind: transport.AtFirst}:                              0,
			{Kind: transport.AtLast}:                               4,
			{Kind: transport.AtNext}:                               6,
			{Kind: transport.AtOffset, Offset: 3}:                  2,
			{Kind: transport.AtOffset, Offset: 99}:                 6,
			{Kind: transport.AtTime, Time: start.Add(time.Second)}: 2,
			{Kind: transport.AtTime, Time: start.Add(time.Hour)}:   6,
		} {
			starts[subscribe(t, broker, at)] = want
			offset, found, err := broker.Resolve(t.Context(), stream, at)
			require.NoError(t, err)
			assert.True(t, found && offset == want || !found && want == end.Next, "%+v gave %d, %t", at, offset, found)
		}
		time.AfterFunc(time.Second, func() { send(t, p, transport.Message{}) })
		for s, want := range starts {
			assert.Equal(t, want, next(t, s)[0].Offset)
		}
	})
}

func TestRetentionRemovesWholeSegments(t *testing.T) {
	for name, test := range map[string]struct {
		limits transport.Declaration
		oldest uint64
	}{
		"bytes":           {transport.Declaration{SegmentBytes: 1500, MaxBytes: 4000}, 4},
		"age":             {transport.Declaration{SegmentBytes: 1500, MaxAge: "4m"}, 2},
		"never the last":  {transport.Declaration{SegmentBytes: 1500, MaxBytes: 1}, 6},
		"default segment": {transport.Declaration{MaxBytes: 1, MaxAge: "1s"}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			broker := declare(t, test.limits)
			p, slow := openPublisher(t, broker, ""), subscribe(t, broker, first())
			require.NoError(t, broker.StoreOffset(t.Context(), stream, "reader", 2))
			for range 8 {
				send(t, p, transport.Message{Body: make([]byte, 1000)})
				time.Sleep(time.Minute)
			}
			assert.Equal(t, test.oldest, next(t, slow)[0].Offset, name)
			oldest, err := slow.Oldest(t.Context())
			require.NoError(t, err)
			assert.Equal(t, test.oldest, oldest, name)
			_, tracked, err := broker.QueryOffset(t.Context(), stream, "reader")
			require.NoError(t, err)
			assert.Equal(t, oldest <= 2, tracked, name)
		})
	}
}

func TestBrokenLinks(t *testing.T) {
	for name, test := range map[string]struct {
		breakLinks     func(*memory.Transport) error
		broken, reopen error
	}{
		"delete": {func(b *memory.Transport) error { return b.Delete(context.Background(), stream) }, transport.ErrUnavailable, transport.ErrStreamNotFound},
		"close":  {(*memory.Transport).Close, transport.ErrClosed, transport.ErrClosed},
	} {
		synctest.Test(t, func(t *testing.T) {
			broker := declare(t, transport.Declaration{})
			p := openPublisher(t, broker, "")
			send(t, p, transport.Message{})
			s := subscribe(t, broker, transport.Position{})
			time.AfterFunc(time.Second, func() { assert.NoError(t, test.breakLinks(broker)) })
			assert.ErrorIs(t, s.Next(t.Context(), new(transport.Delivery)), test.broken, name)

			confirmed, err := p.Confirmed(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 1, confirmed)
			_, err = p.Confirmed(t.Context())
			assert.ErrorIs(t, err, test.broken, name)
			assert.ErrorIs(t, p.Send(t.Context(), newBatch(t, p, transport.Message{})), test.broken, name)
			_, err = broker.OpenPublisher(t.Context(), transport.PublisherConfig{Stream: stream})
			assert.ErrorIs(t, err, test.reopen, name)
		})
	}
}

func TestNamedPublisherDeduplicates(t *testing.T) {
	broker := declare(t, transport.Declaration{})
	p, s := openPublisher(t, broker, "importer"), subscribe(t, broker, first())
	send(t, p, transport.Message{Sequence: 5})
	send(t, p, transport.Message{Sequence: 5})
	send(t, p, transport.Message{Sequence: 4}, transport.Message{}, transport.Message{Sequence: 6})
	confirmed, err := p.Confirmed(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 3, confirmed)

	assert.Len(t, next(t, s), 1)
	assert.Equal(t, []transport.Message{
		{Stream: stream, Offset: 1, Producer: "importer"},
		{Stream: stream, Offset: 2, Producer: "importer", Sequence: 6},
	}, next(t, s))
	last, err := broker.LastSequence(t.Context(), stream, "importer")
	require.NoError(t, err)
	assert.EqualValues(t, 6, last)
}

func TestDropThrough(t *testing.T) {
	p := openPublisher(t, declare(t, transport.Declaration{}), "importer")
	batch := newBatch(t, p, transport.Message{}, transport.Message{Sequence: 2}, transport.Message{})
	each := batch.Size() / 3
	batch.DropThrough(1)
	assert.Equal(t, 3*each, batch.Size())
	batch.DropThrough(2)
	assert.Equal(t, each, batch.Size())
	batch.Reset()
	assert.Zero(t, batch.Size())
}

func TestMessagesAreCopiedAndNormalized(t *testing.T) {
	broker := declare(t, transport.Declaration{})
	local := time.Unix(1_700_000_000, 0).In(time.FixedZone("", 3600))
	sent := transport.Message{Body: []byte("body"), Time: local, Headers: map[string]any{"n": 1, "at": local, "x-list": []any{"a"}}}
	scribble := func(m transport.Message) {
		m.Body[0], m.Headers["n"], m.Headers["x-list"].([]any)[0] = 'X', 2, "b"
	}
	send(t, openPublisher(t, broker, ""), sent, transport.Message{Body: []byte{}, Headers: map[string]any{}})
	scribble(sent)
	scribble(next(t, subscribe(t, broker, first()))[0])
	assert.Equal(t, []transport.Message{
		{Stream: stream, Body: []byte("body"), Time: local.UTC(), Headers: map[string]any{"n": int64(1), "at": local.UTC(), "x-list": []any{"a"}}},
		{Stream: stream, Offset: 1},
	}, next(t, subscribe(t, broker, first())))
}

func TestOnlyReuseOverwrites(t *testing.T) {
	broker := declare(t, transport.Declaration{})
	p := openPublisher(t, broker, "")
	send(t, p, transport.Message{Body: []byte("one")})
	send(t, p, transport.Message{Body: []byte("two")})
	for reuse, want := range map[bool]string{false: "one", true: "two"} {
		s, d := subscribe(t, broker, first()), transport.Delivery{Reuse: reuse}
		require.NoError(t, s.Next(t.Context(), &d))
		kept := d.Messages[0].Body
		require.NoError(t, s.Next(t.Context(), &d))
		assert.Equal(t, want, string(kept))
	}
}

func TestFiltersSkipWholeChunks(t *testing.T) {
	broker := declare(t, transport.Declaration{})
	p := openPublisher(t, broker, "")
	send(t, p, transport.Message{Filter: "us"}, transport.Message{})
	send(t, p, transport.Message{Filter: "us"}, transport.Message{Filter: "eu"})
	assert.EqualValues(t, 2, next(t, subscribe(t, broker, first(), "eu"))[0].Offset)

	s, err := broker.Subscribe(t.Context(), transport.SubscriptionConfig{Stream: stream, From: first(), Filters: []string{"eu"}, MatchUnfiltered: true})
	require.NoError(t, err)
	assert.Zero(t, next(t, s)[0].Offset)
}

func TestUnknownCodecIsRefused(t *testing.T) {
	_, err := declare(t, transport.Declaration{}).OpenPublisher(t.Context(), transport.PublisherConfig{Stream: stream, Compression: transport.Zstd + 1})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func ExampleNew() {
	ctx := context.Background()
	broker := memory.New()
	defer broker.Close()

	if err := broker.Declare(ctx, transport.Declaration{Name: "orders", Partitions: 2}); err != nil {
		panic(err)
	}
	fmt.Println(broker.Partitions(ctx, "orders"))
	// Output: [orders-0 orders-1] <nil>
}
