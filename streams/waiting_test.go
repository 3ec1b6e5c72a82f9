package streams

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// stalling is a broker that can be away, or take no messages.
type stalling struct {
	transport.Transport
	away, blocked atomic.Bool
}

func (s *stalling) Unwrap() transport.Transport { return s.Transport }

func (s *stalling) Partitions(ctx context.Context, name string) ([]string, error) {
	if s.away.Load() {
		return nil, fmt.Errorf("%w: it is away", ErrUnavailable)
	}
	return s.Transport.Partitions(ctx, name)
}

func (s *stalling) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	link, err := s.Transport.OpenPublisher(ctx, config)
	return stallingLink{link, s}, err
}

type stallingLink struct {
	transport.Publisher
	broker *stalling
}

func (l stallingLink) Send(ctx context.Context, batch transport.Batch) error {
	for l.broker.blocked.Load() {
		if err := wake.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return l.Publisher.Send(ctx, batch)
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestEveryCallSaysThatItWaitsForTheBroker(t *testing.T) {
	ref := ReaderRef{Stream: "s", Name: "r"}
	second := func(_ any, err error) error { return err }
	for name, call := range map[string]func(context.Context, *Client) error{
		"Declare":          func(ctx context.Context, c *Client) error { return c.Declare(ctx, "s", StreamConfig{}) },
		"Exists":           func(ctx context.Context, c *Client) error { return second(c.Exists(ctx, "s")) },
		"Extents":          func(ctx context.Context, c *Client) error { return second(c.Extents(ctx, "s")) },
		"Checkpoints":      func(ctx context.Context, c *Client) error { return second(c.Checkpoints(ctx, ref)) },
		"SetCheckpoint":    func(ctx context.Context, c *Client) error { return c.SetCheckpoint(ctx, ref, First()) },
		"DeleteCheckpoint": func(ctx context.Context, c *Client) error { return c.DeleteCheckpoint(ctx, ref) },
		"NewProducer":      func(ctx context.Context, c *Client) error { return second(c.NewProducer(ctx, "s", ProducerConfig{})) },
		"NewReader":        func(ctx context.Context, c *Client) error { return second(c.NewReader(ctx, "s", ReaderConfig{})) },
	} {
		synctest.Test(t, func(t *testing.T) {
			broker := &stalling{Transport: memory.New()}
			client, log := loggingClient(t, broker)
			broker.away.Store(true)
			require.ErrorIs(t, call(briefly(t), client), context.DeadlineExceeded)
			assert.Regexp(t, `waiting for the broker" stream=s for=5s .*it is away`, log.String(), name)
		})
	}
}

func TestAStalledProducerSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &stalling{Transport: memory.New()}
		client, log := loggingClient(t, broker)
		producer, err := client.NewProducer(t.Context(), "s", ProducerConfig{})
		require.NoError(t, err)
		require.NoError(t, producer.Publish(t.Context(), Message{}))
		time.Sleep(time.Minute)
		require.NotContains(t, log.String(), "waiting")

		broker.blocked.Store(true)
		require.ErrorIs(t, producer.Publish(briefly(t), Message{}), context.DeadlineExceeded)
		assert.Contains(t, log.String(), "waiting for the broker to confirm messages")
		broker.blocked.Store(false)
	})
}

func TestOnlyAMemberWithoutPartitionsSaysThatItStandsBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := memory.NewBroker()
		for _, standby := range []bool{false, true} {
			client, log := loggingClient(t, broker.Connect())
			reader, err := client.NewReader(t.Context(), "s", ReaderConfig{Name: "r", SingleActive: true})
			require.NoError(t, err)
			go func() { _ = reader.Run(t.Context(), nil) }()
			time.Sleep(10 * time.Second)
			if standby {
				assert.Contains(t, log.String(), "waiting for a turn in the group")
			} else {
				assert.NotContains(t, log.String(), "waiting")
			}
		}
	})
}
