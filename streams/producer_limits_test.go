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

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// hangingUp breaks each link some time after its first batch, while it has a cause.
type hangingUp struct {
	transport.Transport
	cause  error
	after  time.Duration
	mended atomic.Bool
	// widest is the number of batches that the latest broken link was sent.
	widest atomic.Int64
}

type doomed struct {
	transport.Publisher
	broker *hangingUp
	sent   chan struct{}
}

func (h *hangingUp) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	link, err := h.Transport.OpenPublisher(ctx, config)
	if err != nil || h.mended.Load() {
		return link, err
	}
	return doomed{link, h, make(chan struct{}, batchesInFlight)}, nil
}

func (d doomed) Send(context.Context, transport.Batch) error {
	d.sent <- struct{}{}
	return nil
}

func (d doomed) Confirmed(ctx context.Context) (int, error) {
	select {
	case <-d.sent:
		time.Sleep(d.broker.after)
		d.broker.widest.Store(int64(1 + len(d.sent)))
	case <-ctx.Done():
	}
	return 0, d.broker.cause
}

func TestMessagesThatBreakEveryLinkAreGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &hangingUp{Transport: memory.New(), cause: fmt.Errorf("%w: hung up", ErrUnavailable), after: time.Millisecond}
		p, err := quietClient(t, broker).NewProducer(t.Context(), "s", ProducerConfig{})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		large := Message{Body: make([]byte, MaxBodyBytes)}
		err = p.Publish(ctx, large, large, large)
		require.ErrorIs(t, err, ErrUndeliverable)
		assert.NotErrorIs(t, err, ErrUnavailable)
		assert.ErrorContains(t, err, "hung up")
		assert.EqualValues(t, 1, broker.widest.Load(), "later batches were held back")
	})
}

func TestAnOutageIsNotBlamedOnTheMessages(t *testing.T) {
	for name, broker := range map[string]*hangingUp{
		"known":   {cause: retry.Outage(ErrUnavailable)},
		"stalled": {cause: ErrUnavailable, after: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				broker.Transport = memory.New()
				p, err := quietClient(t, broker).NewProducer(t.Context(), "s", ProducerConfig{})
				require.NoError(t, err)
				time.AfterFunc(time.Hour, func() { broker.mended.Store(true) })
				assert.NoError(t, p.Publish(t.Context(), Message{}))
			})
		})
	}
}
