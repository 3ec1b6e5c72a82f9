package sidestream

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

type countingLinks struct {
	transport.Transport
	opened atomic.Int64
}

func (c *countingLinks) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	c.opened.Add(1)
	return c.Transport.Subscribe(ctx, config)
}

func TestAnIdleWatchKeepsOneLinkAndDeclaresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, backend := t.Context(), &countingLinks{Transport: streamtest.New(t)}
		watcher, other := New(backend, "cell"), New(backend.Transport, "cell")
		defer watcher.Close()
		defer other.Close()
		require.NoError(t, watcher.Update(ctx, func(Value) (any, error) { return 1, nil }))
		before := backend.opened.Load()
		for range 100 {
			time.Sleep(time.Second)
			value, err := watcher.Watch(ctx)
			require.NoError(t, err)
			require.True(t, value.Ours)
		}
		require.EqualValues(t, 1, backend.opened.Load()-before, "the link that took records is replaced once")

		require.NoError(t, other.Store(ctx, 2))
		value, err := watcher.Watch(ctx)
		require.NoError(t, err)
		require.Equal(t, Value{JSON: []byte("2")}, value)

		require.NoError(t, other.Remove(ctx))
		for range 2 {
			_, err = watcher.Watch(ctx)
			require.ErrorIs(t, err, transport.ErrStreamNotFound)
		}
	})
}
