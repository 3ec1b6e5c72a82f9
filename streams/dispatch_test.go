package streams

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

func readerOf(t *testing.T, count int, config ReaderConfig) *Reader {
	client := quietClient(t, memory.New())
	producer, err := client.NewProducer(t.Context(), "s", ProducerConfig{})
	require.NoError(t, err)
	require.NoError(t, producer.Publish(t.Context(), make([]Message, count)...))
	config.From, config.Until = First(), End()
	reader, err := client.NewReader(t.Context(), "s", config)
	require.NoError(t, err)
	return reader
}

func TestEndlessRetriesPauseNoLongerThanTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := readerOf(t, 1, ReaderConfig{Retries: RetryForever, RetryDelay: time.Second, MaxRetryDelay: 5 * time.Second})
		began, calls := time.Now(), 0
		require.NoError(t, reader.Run(t.Context(), func(context.Context, *Message) error {
			calls++
			if calls <= 1003 {
				return assert.AnError
			}
			return nil
		}))
		assert.Equal(t, (1+2+4+1000*5)*time.Second, time.Since(began))
	})
}

type countingStore struct {
	offsets.Memory
	saves atomic.Int32
}

func (s *countingStore) Swap(ctx context.Context, move offsets.Move) error {
	s.saves.Add(1)
	return s.Memory.Swap(ctx, move)
}

func TestMaxCrashesCostsAHealthyReaderOneSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saves [2]int32
		for i := range saves {
			store := new(countingStore)
			reader := readerOf(t, 5000, ReaderConfig{Name: "r", Store: store, MaxCrashes: 3 * i})
			require.NoError(t, reader.Run(t.Context(), func(context.Context, *Message) error { return nil }))
			require.NoError(t, reader.Close())
			saves[i] = store.saves.Load()
		}
		assert.Equal(t, saves[0]+1, saves[1])
	})
}

func TestOneKillSlowsAReaderOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(offsets.Memory)
		require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "r"}, offsets.Checkpoint{Crashes: offsets.Crashes{Starts: 1}}))
		reader := readerOf(t, 1011, ReaderConfig{Name: "r", Store: store, MaxCrashes: 3, Concurrency: 100})
		began := time.Now()
		require.NoError(t, reader.Run(t.Context(), func(context.Context, *Message) error { time.Sleep(time.Second); return nil }))
		assert.Equal(t, (11+10)*time.Second, time.Since(began), "11 messages singly, and the rest 100 at a time")
	})
}

func TestConcurrentCallersOfWaitCaughtUpShareTheirQuestions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &slowEnds{Transport: memory.New()}
		reader, err := quietClient(t, broker).NewReader(t.Context(), "s", ReaderConfig{From: Offset(0)})
		require.NoError(t, err)
		var callers sync.WaitGroup
		for range 32 {
			callers.Go(func() { assert.NoError(t, reader.WaitCaughtUp(t.Context())) })
		}
		callers.Wait()
		assert.LessOrEqual(t, broker.asked.Load(), int32(2))
	})
}

type slowLoads struct {
	offsets.Store
	asked atomic.Int32
}

func (s *slowLoads) Load(ctx context.Context, key offsets.Key) (offsets.Checkpoint, error) {
	s.asked.Add(1)
	time.Sleep(time.Millisecond)
	return s.Store.Load(ctx, key)
}

func TestCallersOfWaitCaughtUpShareAStandbysQuestionsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &slowLoads{Store: new(offsets.Memory)}
		require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "g"}, offsets.Checkpoint{Next: 1}))
		standby := readerOf(t, 1, ReaderConfig{Name: "g", SingleActive: true, Store: store})
		store.asked.Store(0)
		var callers sync.WaitGroup
		for range 32 {
			callers.Go(func() { assert.NoError(t, standby.WaitCaughtUp(t.Context())) })
		}
		callers.Wait()
		assert.LessOrEqual(t, store.asked.Load(), int32(2))
	})
}

func TestTheWaitToHandleASuspectAloneIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, log := loggingClient(t, memory.New())
		require.NoError(t, publishNamed(t, client, 1).Close())
		store := new(offsets.Memory)
		require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "suspect"}, offsets.Checkpoint{Crashes: offsets.Crashes{Starts: 2, Calls: 1}}))
		var running sync.WaitGroup
		for _, name := range []string{"slow", "suspect"} {
			reader, err := client.NewReader(t.Context(), "s", ReaderConfig{Name: name, Store: store, From: First(), Until: End(), MaxCrashes: 2})
			require.NoError(t, err)
			running.Go(func() {
				assert.NoError(t, reader.Run(t.Context(), func(context.Context, *Message) error { time.Sleep(30 * time.Second); return nil }))
			})
			synctest.Wait()
		}
		running.Wait()
		assert.Contains(t, log.String(), "waiting for the other handlers to return")
	})
}

type slowEnds struct {
	transport.Transport
	asked atomic.Int32
}

func (s *slowEnds) End(ctx context.Context, stream string) (transport.End, error) {
	s.asked.Add(1)
	time.Sleep(time.Millisecond)
	return s.Transport.End(ctx, stream)
}

func TestTheSearchEndsWithTheMessagesThatWereThereAtTheCrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(countingStore)
		require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "r"}, offsets.Checkpoint{Crashes: offsets.Crashes{Starts: 5}}))
		client := quietClient(t, memory.New())
		producer, err := client.NewProducer(t.Context(), "s", ProducerConfig{})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), make([]Message, 3)...))
		reader, err := client.NewReader(t.Context(), "s", ReaderConfig{Name: "r", Store: store, MaxCrashes: 3, Until: Offset(999)})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), make([]Message, 997)...))
		require.NoError(t, reader.Run(t.Context(), func(context.Context, *Message) error { return nil }))
		assert.EqualValues(t, 3, store.saves.Load())
	})
}

// inflating claims that each delivery was unpacked from little.
type inflating struct {
	transport.Transport
	bytesEach int
}

type inflatingLink struct {
	transport.Subscription
	bytesEach int
}

func (i inflating) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	link, err := i.Transport.Subscribe(ctx, config)
	return inflatingLink{link, i.bytesEach}, err
}

func (l inflatingLink) Next(ctx context.Context, d *transport.Delivery) error {
	err := l.Subscription.Next(ctx, d)
	d.Expanded = len(d.Messages) * l.bytesEach
	return err
}

func TestConcurrencyReadsAheadByAllThatMessagesHold(t *testing.T) {
	const count, each = 500, 16 << 10
	for name, c := range map[string]struct {
		header   any
		expanded int
	}{"bytes": {header: make([]byte, each)}, "a list": {header: []any{string(make([]byte, each))}}, "unpacked": {expanded: each}} {
		synctest.Test(t, func(t *testing.T) {
			client := quietClient(t, inflating{memory.New(), c.expanded})
			producer, err := client.NewProducer(t.Context(), "s", ProducerConfig{})
			require.NoError(t, err)
			for range count {
				require.NoError(t, producer.Publish(t.Context(), Message{Key: "k", Stream: "elsewhere", Headers: map[string]any{"h": c.header}}))
			}
			require.NoError(t, producer.Close())
			reader, err := client.NewReader(t.Context(), "s", ReaderConfig{From: First(), Concurrency: 2, BufferBytes: 100 * each})
			require.NoError(t, err)
			require.ErrorIs(t, reader.Run(t.Context(), func(ctx context.Context, _ *Message) error {
				time.Sleep(time.Minute)
				assert.Less(t, reader.Stats(ctx).InFlight, 110, name)
				return assert.AnError
			}), assert.AnError)
		})
	}
}
