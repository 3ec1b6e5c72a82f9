package offsets_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// flooded lets others fill the stream just before a load looks for its probe.
type flooded struct {
	transport.Transport
	flood func()
}

// End cannot vouch for the end, so that every load probes.
func (b flooded) End(ctx context.Context, stream string) (transport.End, error) {
	end, err := b.Transport.End(ctx, stream)
	end.Exact = false
	return end, err
}

func (b flooded) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	b.flood()
	return b.Transport.Subscribe(ctx, config)
}

func TestALoadWhoseProbeIsRemovedCanBeTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, key, saved := memory.New(), offsets.Key{Stream: "events", Reader: "reader"}, offsets.Checkpoint{Next: 42}
		defer backend.Close()
		other := offsets.NewStream(backend)
		require.NoError(t, other.Save(t.Context(), key, saved))
		store := offsets.NewStream(flooded{backend, sync.OnceFunc(func() {
			for range 10_000 {
				require.NoError(t, other.Save(t.Context(), key, saved))
			}
		})})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := store.Load(ctx, key)
		require.ErrorIs(t, err, transport.ErrUnavailable)
		got, err := store.Load(t.Context(), key)
		require.NoError(t, err)
		require.Equal(t, saved, got)
	})
}
