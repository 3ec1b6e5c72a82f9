package sidestream

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

// trailing reports an earlier end, as a replica does that has fallen behind.
type trailing struct {
	transport.Transport
	end transport.End
}

func (r trailing) End(context.Context, string) (transport.End, error) { return r.end, nil }

func TestTheLastValueOutlivesRetention(t *testing.T) {
	backend := streamtest.New(t)
	cell := New(backend, "cell")
	value, err := cell.Peek(t.Context())
	require.NoError(t, err)
	assert.Nil(t, value)
	_, err = backend.Partitions(t.Context(), "cell")
	assert.ErrorIs(t, err, transport.ErrStreamNotFound, "looking creates nothing")

	const stores = 5000
	for i := range stores + 1 {
		require.NoError(t, cell.Store(t.Context(), i))
	}
	oldest, _, err := backend.Resolve(t.Context(), "cell", transport.Position{Kind: transport.AtFirst})
	require.NoError(t, err)
	assert.Positive(t, oldest)
	value, err = New(backend, "cell").Load(t.Context())
	require.NoError(t, err)
	assert.Equal(t, strconv.Itoa(stores), string(value))
}

func TestALoadOnAReplicaIsNeitherStaleNorMakesOthersSo(t *testing.T) {
	backend := streamtest.New(t)
	cell := New(backend, "cell")
	require.NoError(t, cell.Store(t.Context(), "old"))
	end, err := backend.End(t.Context(), "cell")
	require.NoError(t, err)
	require.NoError(t, cell.Store(t.Context(), "new"))

	end.Exact = false
	value, err := New(trailing{backend, end}, "cell").Load(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, `"new"`, string(value))
	value, err = cell.Peek(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, `"new"`, string(value), "the probe carries the old value, which must lose")
}

func TestARecordThatCannotBeReadIsAnError(t *testing.T) {
	for _, body := range []string{"", "not JSON", `{"v":2,"value":1}`, `{"value":1}`} {
		_, err := New(streamtest.New(t, streamtest.Texts(body)...), "s").Load(t.Context())
		assert.ErrorIs(t, err, ErrBadRecord, body)
	}
}

func set(value any) func(Value) (any, error) { return func(Value) (any, error) { return value, nil } }

// whileOurs is the change of a writer that gives up once another has written.
func whileOurs(value any) func(Value) (any, error) {
	return func(held Value) (any, error) {
		if !held.Ours {
			return nil, errLost
		}
		return value, nil
	}
}

var errLost = errors.New("lost")

func TestAStaleWriterLosesAndLeavesTheValueLast(t *testing.T) {
	backend := streamtest.New(t)
	stale, successor := New(backend, "s"), New(backend, "s")
	require.NoError(t, stale.Update(t.Context(), set(1)))
	require.NoError(t, successor.Update(t.Context(), set(2)))
	assert.Equal(t, errLost, stale.Update(t.Context(), whileOurs(3)))

	end, err := backend.End(t.Context(), "s")
	require.NoError(t, err)
	assert.Contains(t, string(end.Last.Body), `"value":2`, "version 1 reads only this")
	assert.NoError(t, successor.Update(t.Context(), whileOurs(4)))
	polled, err := stale.Poll(t.Context())
	require.NoError(t, err)
	assert.Equal(t, Value{JSON: []byte("4")}, polled)
}

func TestTheOrderOfTheLogDecides(t *testing.T) {
	const one, two, void = `{"v":1,"after":0,"value":1}`, `{"v":1,"after":1,"value":2}`, `{"v":1,"after":1,"value":9}`
	for name, c := range map[string]struct {
		log  []string
		want string
	}{
		"a writer that died after its void record":  {[]string{one, two, void}, "2"},
		"a write after a void record":               {[]string{one, two, void, `{"v":1,"after":2,"value":3}`}, "3"},
		"a version 1 record always counts":          {[]string{one, two, `{"v":1,"value":3}`}, "3"},
		"and makes a later one void":                {[]string{one, `{"v":1,"value":3}`, void}, "3"},
		"a probe does not":                          {[]string{one, `{"v":1,"probe":"p","value":1}`, two}, "2"},
		"a probe does not revive a void record":     {[]string{one, two, void, `{"v":1,"probe":"p","origin":2,"value":9}`, void}, "2"},
		"nor does a version 1 probe that is last":   {[]string{one, two, void, `{"v":1,"probe":"p","origin":2,"value":9}`}, "2"},
		"a writer that knew a deleted stream":       {[]string{one, `{"v":1,"after":500,"value":9}`}, "1"},
		"a stale probe does not hide a later value": {[]string{one, two, void, `{"v":1,"probe":"p","value":1}`}, "2"},
	} {
		value, err := New(streamtest.New(t, streamtest.Texts(c.log...)...), "s").Peek(t.Context())
		require.NoError(t, err, name)
		assert.Equal(t, c.want, string(value), name)
	}
}

func TestConcurrentUpdatesLoseNone(t *testing.T) {
	backend := streamtest.New(t)
	const writers, each = 4, 500 // enough for retention to act
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			cell := New(backend, "cell")
			defer cell.Close()
			for range each {
				assert.NoError(t, cell.Update(t.Context(), func(held Value) (any, error) {
					n, _ := strconv.Atoi(string(held.JSON))
					return n + 1, nil
				}))
			}
		})
	}
	all.Wait()
	value, err := New(backend, "cell").Peek(t.Context())
	require.NoError(t, err)
	assert.Equal(t, strconv.Itoa(writers*each), string(value))
}

func TestAVoidRecordDoesNotWinOnceRetentionHasRemovedWhatMadeItSo(t *testing.T) {
	var s state // the record at offset 5 counted, and is gone
	s.apply(record{After: new(uint64(3)), Value: []byte("9")}, 6)
	assert.True(t, s.apply(record{After: new(uint64(6)), Value: []byte("2")}, 7))
	assert.False(t, s.apply(record{After: new(uint64(6)), Value: []byte("8")}, 8))
	assert.Equal(t, "2", string(s.value))
}

// repeating stores each record twice, as a cluster can over AMQP.
type repeating struct{ transport.Transport }

type repeatingLink struct{ transport.Publisher }

func (r repeating) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	link, err := r.Transport.OpenPublisher(ctx, config)
	return repeatingLink{link}, err
}

func (l repeatingLink) NewBatch() transport.Batch { return repeatingBatch{l.Publisher.NewBatch()} }

func (l repeatingLink) Send(ctx context.Context, batch transport.Batch) error {
	return l.Publisher.Send(ctx, batch.(repeatingBatch).Batch)
}

type repeatingBatch struct{ transport.Batch }

func (b repeatingBatch) Append(m transport.Message) bool {
	b.Batch.Append(m)
	return b.Batch.Append(m)
}

func TestARecordThatIsStoredTwiceCountsOnce(t *testing.T) {
	asked := 0
	cell := New(repeating{streamtest.New(t)}, "s")
	defer cell.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	require.NoError(t, cell.Update(ctx, func(Value) (any, error) {
		asked++
		if asked > 1 {
			return nil, errLost
		}
		return 1, nil
	}))
}

// watched notes where its last subscription began.
type watched struct {
	transport.Transport
	from *uint64
}

func (c watched) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	*c.from = config.From.Offset
	return c.Transport.Subscribe(ctx, config)
}

func TestAStreamThatAPolicyLetsGrowIsNotReadWhole(t *testing.T) {
	backend := streamtest.New(t)
	cell := New(backend, "s")
	for i := range 2 * maxReadBack {
		require.NoError(t, cell.Store(t.Context(), i))
	}
	streamtest.Append(t, backend, "s", streamtest.Texts(`{"v":1,"after":0,"id":"void","value":0}`)...)
	var from uint64
	value, err := New(watched{backend, &from}, "s").Peek(t.Context())
	require.NoError(t, err)
	assert.Equal(t, strconv.Itoa(2*maxReadBack-1), string(value))
	assert.EqualValues(t, maxReadBack, from)
}

// inexact is a broker that cannot vouch for the end of a stream, as over AMQP.
type inexact struct{ transport.Transport }

func (i inexact) End(ctx context.Context, stream string) (transport.End, error) {
	end, err := i.Transport.End(ctx, stream)
	end.Exact = false
	return end, err
}

func TestProbesThatOutliveEachOtherAreNoErasure(t *testing.T) {
	backend := inexact{streamtest.New(t)}
	require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: "cell", MaxBytes: 400, SegmentBytes: 200}))
	for range 50 {
		value, err := New(backend, "cell").Load(t.Context())
		require.NoError(t, err)
		require.Nil(t, value)
	}
	oldest, _, err := backend.Resolve(t.Context(), "cell", transport.Position{Kind: transport.AtFirst})
	require.NoError(t, err)
	assert.Positive(t, oldest)
}
