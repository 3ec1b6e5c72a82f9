package sidestream

import (
	"context"
	"time"

	"github.com/runnel/runnel/transport"
)

const (
	// followerPrefetch is small, so that AMQP acknowledges even a few records.
	followerPrefetch = 16
	// followerIdle is when an unused link is closed, long before the broker's
	// consumer timeout.
	followerIdle = 15 * time.Second
)

// follower reads a side stream over a link that it keeps between calls, so that a
// writer sees its own record about as soon as the confirm.
type follower struct {
	transport transport.Transport
	stream    string

	link transport.Subscription
	idle *time.Timer
	took time.Time // when the link last gave records
}

// next returns some records from an offset on, and maybe earlier ones. It returns
// none if wait passes first.
func (f *follower) next(ctx context.Context, from uint64, wait time.Duration) ([]transport.Message, error) {
	reused := f.link != nil && f.idle.Stop()
	if !reused {
		f.close()
		link, err := f.transport.Subscribe(ctx, transport.SubscriptionConfig{
			Stream: f.stream, From: transport.Position{Kind: transport.AtOffset, Offset: from}, Prefetch: followerPrefetch,
		})
		if err != nil {
			return nil, err
		}
		f.link = link
	}
	soon, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var delivery transport.Delivery
	link := f.link
	err := link.Next(soon, &delivery)
	f.idle = time.AfterFunc(followerIdle, func() { link.Close() })
	switch {
	case err == nil:
		f.took = time.Now()
		return delivery.Messages, nil
	case soon.Err() != nil:
		return nil, ctx.Err()
	}
	f.close()
	if reused { // it may have broken long ago
		return f.next(ctx, from, wait)
	}
	return nil, err
}

// live reports whether a link is open, and keeps it so.
func (f *follower) live() bool { return f.link != nil && f.idle.Reset(followerIdle) }

func (f *follower) close() {
	if f.link != nil {
		f.idle.Stop()
		f.link.Close()
		f.link, f.took = nil, time.Time{}
	}
}
