package integration_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// lateOpener stands still where a producer has its lock, and turns to its record.
type lateOpener struct {
	transport.Transport
	pause func()
	links *atomic.Int64 // named ones
}

func (l lateOpener) Unwrap() transport.Transport { return l.Transport }

func (l lateOpener) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	if config.Name == "" {
		l.pause()
	} else {
		l.links.Add(1)
	}
	return l.Transport.OpenPublisher(ctx, config)
}

func TestAProducerThatLosesTheLockWhileItOpensWaitsAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		b, stream := shared.get(t), newStream(t, streams.StreamConfig{})
		proxy := faultproxy.New(t, p.address(b))
		paused, wake := make(chan struct{}), make(chan struct{})
		var links atomic.Int64
		client := streams.New(lateOpener{dial(t, proxy.URL(p.url(b))).Transport(), sync.OnceFunc(func() {
			close(paused)
			<-wake
		}), &links})
		defer client.Close()
		var (
			late *streams.Producer
			err  error
		)
		ctx := bounded(t)
		opening, opened := context.WithCancel(ctx)
		go func() {
			defer opened()
			late, err = client.NewProducer(ctx, stream, exclusive())
		}()
		<-paused
		proxy.Cut()
		successor := newProducer(t, connect(t, p), stream, exclusive())
		close(wake)
		for links.Load() < 2 && opening.Err() == nil {
			time.Sleep(time.Millisecond)
		}

		assert.NoError(t, successor.Publish(ctx, sequenced(1, 10)...))
		assert.NoError(t, successor.Close())
		<-opening.Done()
		require.NoError(t, err)
		assert.EqualValues(t, 10, late.LastSequence())
	})
}
