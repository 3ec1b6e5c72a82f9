package scan

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

// timeless does not deliver the stored time, and counts its seeks.
type timeless struct {
	transport.Transport
	seeks atomic.Int64
}

func (l *timeless) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	config.StoredAt = false
	return l.Transport.Subscribe(ctx, config)
}

func (l *timeless) Resolve(ctx context.Context, stream string, at transport.Position) (uint64, bool, error) {
	l.seeks.Add(1)
	return l.Transport.Resolve(ctx, stream, at)
}

func TestSeekingFindsTheSecondThatTheBrokerWouldTell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, broker := t.Context(), counted(t, 0)
		link, err := broker.OpenPublisher(ctx, transport.PublisherConfig{Stream: "s"})
		require.NoError(t, err)
		tracker, _ := transport.Find[transport.OffsetTracker](broker)
		stored := map[uint64]time.Time{} // by the offset after the message before
		const day = 24 * time.Hour
		for _, pause := range []time.Duration{900 * day, 7 * day, time.Hour, 0, 999 * time.Millisecond, time.Millisecond, 5 * time.Second, time.Second, 0} {
			end, err := broker.End(ctx, "s")
			require.NoError(t, err)
			require.NoError(t, tracker.StoreOffset(ctx, "s", "gap", end.Next))
			batch := link.NewBatch()
			batch.Append(transport.Message{})
			require.NoError(t, link.Send(ctx, batch))
			stored[end.Next] = time.Unix(time.Now().Unix(), 0)
			time.Sleep(pause)
		}
		now := time.Now()
		for from, want := range stored {
			for _, guess := range []time.Time{{}, want, want.Add(-time.Second), want.Add(time.Second), want.Add(-day), now.Add(day)} {
				seeker := &timeless{Transport: broker}
				for _, via := range []transport.Transport{broker, seeker} {
					got, err := StoredAt(ctx, via, "s", from, now, guess)
					require.NoError(t, err)
					assert.Equal(t, want, got, "from %d, guessing %v", from, guess)
				}
				assert.LessOrEqual(t, seeker.seeks.Load(), int64(100))
				if guess.Equal(want) {
					assert.LessOrEqual(t, seeker.seeks.Load(), int64(2))
				}
			}
		}

		behind := stored[0].Add(-time.Hour)
		got, err := StoredAt(ctx, &timeless{Transport: broker}, "s", 0, behind, time.Time{})
		require.NoError(t, err)
		assert.Equal(t, behind, got, "a clock that is behind the broker's gives no negative age")
	})
}
