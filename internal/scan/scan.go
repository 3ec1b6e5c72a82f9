// Package scan reads short stretches of a stream for Runnel's own bookkeeping.
// Like a backend, it does not retry.
package scan

import (
	"context"
	"time"

	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// FirstStall is how long a link may withhold a message that exists. The broker
// can lose a link's wake-up when a read collides with a new or removed segment.
const FirstStall = 2 * time.Second

func forward(ctx context.Context, t transport.Transport, stream string, from uint64, prefetch int, visit func(*transport.Message) bool) error {
	for stall := FirstStall; ; stall *= 2 {
		link, err := t.Subscribe(ctx, transport.SubscriptionConfig{Stream: stream, From: offset(from), Prefetch: prefetch})
		if err != nil {
			return err
		}
		done, err := follow(ctx, link, stall, func(m *transport.Message) bool {
			if m.Offset < from {
				return true
			}
			from = m.Offset + 1
			return visit(m)
		})
		link.Close()
		if done || err != nil {
			return err
		}
	}
}

// follow visits messages until visit returns false, and then reports that it is
// done. It returns early, without an error, once the link is quiet for too long.
func follow(ctx context.Context, link transport.Subscription, quiet time.Duration, visit func(*transport.Message) bool) (done bool, err error) {
	for delivery := (transport.Delivery{Reuse: true}); ; {
		soon, cancel := context.WithTimeout(ctx, quiet)
		err = link.Next(soon, &delivery)
		timedOut := soon.Err() != nil
		cancel()
		if err != nil && timedOut {
			return false, ctx.Err()
		}
		if err != nil {
			return false, err
		}
		for i := range delivery.Messages {
			if !visit(&delivery.Messages[i]) {
				return true, nil
			}
		}
	}
}

func offset(n uint64) transport.Position {
	return transport.Position{Kind: transport.AtOffset, Offset: n}
}

// EndsBefore reports whether the stream has no message at an offset or after it. If so
// it fetches no chunk, unlike End, and so suits a caller that keeps asking an idle
// stream. After a failure it returns false.
func EndsBefore(ctx context.Context, t transport.Transport, stream string, next uint64) bool {
	_, found, err := t.Resolve(ctx, stream, offset(next))
	return err == nil && !found
}

// Range visits the messages with offsets from from up to end. The stream must
// have a message at end-1 or later.
func Range(ctx context.Context, t transport.Transport, stream string, from, end uint64, visit func(*transport.Message)) error {
	if from >= end {
		return nil
	}
	// Neither messages nor chunks can outnumber the offsets.
	return forward(ctx, t, stream, from, int(min(end-from, 2048)), func(m *transport.Message) bool {
		if m.Offset < end {
			visit(m)
		}
		return m.Offset+1 < end
	})
}

// Backward visits ever larger ranges, from end back to floor, until enough
// returns true after one. Each range is visited in offset order. The cost is in
// proportion to how far back it has to go.
func Backward(ctx context.Context, t transport.Transport, stream string, floor, end, firstRange uint64,
	visit func(*transport.Message), enough func() bool,
) error {
	defer waiting.For(ctx, "a search back through the stream").End()
	for size := max(firstRange, 1); end > floor; size = min(size, 1<<60) * 4 {
		from := end - min(size, end-floor)
		if err := Range(ctx, t, stream, from, end, visit); err != nil || enough() {
			return err
		}
		end = from
	}
	return nil
}
