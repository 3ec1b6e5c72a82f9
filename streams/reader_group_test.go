package streams_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// locking elects the longest waiter, as AMQP does, so that only Runnel moves partitions.
type locking struct {
	transport.Transport
	elector transport.Elector
}

func (l locking) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	config.SuperStream = ""
	return l.elector.Join(ctx, config)
}

// blockedStore cannot save while it is blocked, like the default store in an alarm.
type blockedStore struct {
	offsets.Store
	blocked atomic.Bool
}

func (s *blockedStore) Save(ctx context.Context, key offsets.Key, checkpoint offsets.Checkpoint) error {
	if s.blocked.Load() {
		return transport.ErrUnavailable
	}
	return s.Store.Save(ctx, key, checkpoint)
}

func TestAMoveWaitsUntilTheCheckpointIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, store := memory.New(), &blockedStore{Store: &offsets.Memory{}}
		client := streams.New(locking{backend, backend}, streams.WithLogger(slog.New(slog.DiscardHandler)))
		var running sync.WaitGroup
		defer running.Wait()
		defer client.Close()
		require.NoError(t, client.Declare(t.Context(), "s", streams.StreamConfig{Partitions: 2}))
		join := func() (handled *atomic.Int64) {
			handled = new(atomic.Int64)
			reader, err := client.NewReader(t.Context(), "s", streams.ReaderConfig{Name: "g", SingleActive: true, From: streams.First(), Store: store})
			require.NoError(t, err)
			running.Go(func() {
				assert.NoError(t, reader.Run(t.Context(), func(context.Context, *streams.Message) error {
					handled.Add(1)
					return nil
				}))
			})
			time.Sleep(2 * time.Minute)
			return handled
		}
		publishToEach := func() {
			for i := range 2 {
				producer, err := client.NewProducer(t.Context(), transport.PartitionName("s", i), streams.ProducerConfig{})
				require.NoError(t, err)
				require.NoError(t, producer.Publish(t.Context(), streams.Message{}))
			}
			time.Sleep(time.Minute)
		}

		first := join()
		store.blocked.Store(true)
		publishToEach()
		second := join()
		store.blocked.Store(false)
		publishToEach()
		assert.EqualValues(t, 3, first.Load())
		assert.EqualValues(t, 1, second.Load())
	})
}

func TestAMemberThatLostItsLinkDoesNotFenceItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := memory.NewBroker()
		cutOff, quiet := broker.Connect(), streams.WithLogger(slog.New(slog.DiscardHandler))
		first, second := streams.New(cutOff, quiet), streams.New(broker.Connect(), quiet)
		var running sync.WaitGroup
		defer running.Wait()
		defer first.Close()
		defer second.Close()
		require.NoError(t, first.Declare(t.Context(), "s", streams.StreamConfig{}))
		producer, err := second.NewProducer(t.Context(), "s", streams.ProducerConfig{})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), streams.Message{Key: "slow"}, streams.Message{Key: "slow"}, streams.Message{}))

		config := streams.ReaderConfig{
			Name: "g", SingleActive: true, From: streams.First(), Store: new(offsets.Memory), Concurrency: 4, CommitInterval: time.Hour,
		}
		for _, client := range []*streams.Client{first, second} {
			reader, err := client.NewReader(t.Context(), "s", config)
			require.NoError(t, err)
			running.Go(func() {
				assert.NoError(t, reader.Run(t.Context(), func(_ context.Context, m *streams.Message) error {
					if m.Key == "slow" {
						time.Sleep(time.Minute)
					}
					return nil
				}))
			})
			time.Sleep(time.Second)
		}
		cutOff.Cut()
		time.Sleep(2 * time.Hour)
	})
}
