package streams

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// silencer makes its next few subscriptions silent, as if their wake-ups were lost.
type silencer struct {
	transport.Transport
	silent, opened atomic.Int32
}

func (f *silencer) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	if f.opened.Add(1); f.silent.Add(-1) >= 0 {
		config.From = transport.Position{Kind: transport.AtNext}
	}
	return f.Transport.Subscribe(ctx, config)
}

func silencerClient(t *testing.T) (*Client, *silencer) {
	broker := &silencer{Transport: memory.New()}
	client := quietClient(t, broker)
	producer, err := client.NewProducer(t.Context(), "s", ProducerConfig{})
	require.NoError(t, err)
	require.NoError(t, producer.Publish(t.Context(), Message{}, Message{}, Message{}))
	return client, broker
}

func TestASilentLinkIsReplaced(t *testing.T) {
	for _, from := range []Position{Offset(1), Tail(2)} {
		synctest.Test(t, func(t *testing.T) {
			client, broker := silencerClient(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			broker.silent.Store(2)
			reader, err := client.NewReader(ctx, "s", ReaderConfig{From: from, Until: End()})
			require.NoError(t, err)
			var offsets []uint64
			for m, err := range reader.Messages(ctx) {
				require.NoError(t, err)
				offsets = append(offsets, m.Offset)
			}
			assert.Equal(t, []uint64{1, 2}, offsets, from)
		})
	}
}

func TestALinkAtTheEndIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, broker := silencerClient(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		reader, err := client.NewReader(ctx, "s", ReaderConfig{})
		require.NoError(t, err)
		assert.ErrorIs(t, reader.Run(ctx, nil), context.DeadlineExceeded)
		assert.EqualValues(t, 1, broker.opened.Load())
	})
}
