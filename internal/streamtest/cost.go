package streamtest

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/runnel/runnel/transport"
)

// Allocated returns how many bytes the process allocates during work.
func Allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// Counting counts the messages that subscriptions deliver, and the calls of End.
type Counting struct {
	transport.Transport
	Messages, Ends atomic.Int64
}

// Unwrap implements [transport.Wrapper].
func (c *Counting) Unwrap() transport.Transport { return c.Transport }

// End implements [transport.Transport].
func (c *Counting) End(ctx context.Context, stream string) (transport.End, error) {
	c.Ends.Add(1)
	return c.Transport.End(ctx, stream)
}

// Subscribe implements [transport.Transport].
func (c *Counting) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	link, err := c.Transport.Subscribe(ctx, config)
	if err != nil {
		return nil, err
	}
	return countingLink{link, &c.Messages}, nil
}

type countingLink struct {
	transport.Subscription
	messages *atomic.Int64
}

func (l countingLink) Next(ctx context.Context, d *transport.Delivery) error {
	err := l.Subscription.Next(ctx, d)
	if err == nil {
		l.messages.Add(int64(len(d.Messages)))
	}
	return err
}
