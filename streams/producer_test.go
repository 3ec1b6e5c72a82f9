package streams

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// untracked hides the broker's deduplication, as AMQP does, and can keep a named
// publisher from opening.
type untracked struct {
	transport.Transport
	locked atomic.Bool
	cut    func() // breaks the latest named link
}

type cuttable struct {
	transport.Publisher
	life context.Context
}

func (u *untracked) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	if config.Name != "" && u.locked.Load() {
		return nil, ErrUnavailable
	}
	link, err := u.Transport.OpenPublisher(ctx, config)
	if err != nil || config.Name == "" {
		return link, err
	}
	life, end := context.WithCancel(context.Background())
	u.cut = func() { end(); link.Close() }
	return cuttable{link, life}, nil
}

func (c cuttable) Confirmed(ctx context.Context) (int, error) {
	n, err := c.Publisher.Confirmed(ctx)
	if err != nil && c.life.Err() != nil {
		err = ErrUnavailable
	}
	return n, err
}

func quietClient(t *testing.T, broker transport.Transport, options ...Option) *Client {
	client := New(broker, append(options, WithLogger(slog.New(slog.DiscardHandler)))...)
	t.Cleanup(func() { _ = client.Close() })
	require.NoError(t, client.Declare(t.Context(), "s", StreamConfig{}))
	return client
}

func publishNamed(t *testing.T, client *Client, sequences ...uint64) *Producer {
	p, err := client.NewProducer(t.Context(), "s", ProducerConfig{Name: "p"})
	require.NoError(t, err)
	for _, sequence := range sequences {
		require.NoError(t, p.Publish(t.Context(), Message{Sequence: sequence}))
	}
	return p
}

func TestASequenceDoesNotCarryOverToANewStream(t *testing.T) {
	for _, before := range []time.Duration{0, time.Minute} {
		for _, after := range []time.Duration{0, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				client := quietClient(t, memory.New())
				old := publishNamed(t, client, 1, 2)
				time.Sleep(before)
				require.NoError(t, old.Publish(t.Context(), Message{Sequence: 3}))
				require.NoError(t, client.Delete(t.Context(), "s"))
				require.NoError(t, client.Declare(t.Context(), "s", StreamConfig{}))
				other, err := client.NewProducer(t.Context(), "s", ProducerConfig{})
				require.NoError(t, err)
				require.NoError(t, other.Publish(t.Context(), Message{Body: []byte("foreign")}))
				time.Sleep(time.Second + after)
				require.NoError(t, old.Close())
				assert.Zero(t, publishNamed(t, client).LastSequence(), "%v, %v", before, after)
			})
		}
	}
}

func TestAProducerThatLostItsLockLeavesTheNameAlone(t *testing.T) {
	for _, returns := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			shared := memory.New()
			first := &untracked{Transport: shared}
			old := publishNamed(t, quietClient(t, first), 1, 2)
			first.locked.Store(true)
			first.cut()
			successor := quietClient(t, &untracked{Transport: shared})
			require.NoError(t, publishNamed(t, successor, 3, 4).Close())

			first.locked.Store(!returns)
			time.Sleep(time.Minute)
			assert.ErrorIs(t, old.Close(), ErrNameTaken)
			assert.NotErrorIs(t, old.Close(), ErrInvalidMessage, "callers take that for a producer that carries on")
			assert.EqualValues(t, 4, publishNamed(t, successor).LastSequence())
		})
	}
}

func TestFailedMessagesAreReportedBeforeFlushReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := quietClient(t, memory.New())
		failed := 0
		p, err := client.NewProducer(t.Context(), "s", ProducerConfig{OnResult: func(r Result) {
			time.Sleep(time.Second)
			if r.Err != nil {
				failed += r.Messages
			}
		}})
		require.NoError(t, err)
		require.NoError(t, client.Delete(t.Context(), "s"))
		require.NoError(t, p.Send(t.Context(), Message{}))
		assert.ErrorIs(t, p.Flush(t.Context()), ErrStreamNotFound)
		assert.Equal(t, 1, failed)
	})
}

func TestASlowCallbackNeitherFailsNorHoldsUpClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := quietClient(t, memory.New(), WithCloseTimeout(time.Second))
		p, err := client.NewProducer(t.Context(), "s", ProducerConfig{OnResult: func(Result) { time.Sleep(time.Minute) }})
		require.NoError(t, err)
		require.NoError(t, p.Send(t.Context(), Message{}))
		start := time.Now()
		assert.NoError(t, p.Close())
		assert.Less(t, time.Since(start), 1250*time.Millisecond)
		time.Sleep(time.Minute)
	})
}
