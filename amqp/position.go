package amqp

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/transport"
)

const (
	// endSearchPrefetch is how many messages one round of looking for the end takes.
	endSearchPrefetch = 10_000
	// A stream that the broker counts entries in, and that stays silent, may be
	// recovering its log after a restart. That takes time for each entry. It may
	// also hold only entries that are not messages.
	recoveryQuietPeriods = 5
	recoveryPerEntry     = 100 * time.Microsecond
	maxRecovery          = 20 * time.Second
)

var (
	atFirst = transport.Position{Kind: transport.AtFirst}
	atLast  = transport.Position{Kind: transport.AtLast}
)

// probe looks into a stream from one channel, without acknowledging anything.
type probe struct {
	*channel
	ctx    context.Context
	stream string
}

func (t *Transport) probe(ctx context.Context, stream string, look func(probe) error) error {
	l, err := t.toReplica(ctx, "", func(c *conn) error { return c.probe(ctx, stream, look) })
	if err == nil {
		l.Release()
	}
	return t.orMissing(ctx, stream, err)
}

func (c *conn) probe(ctx context.Context, stream string, look func(probe) error) error {
	return asReadError(c.use(ctx, func(ch *channel) error { return look(probe{ch, ctx, stream}) }))
}

// End reads the last chunk. The protocol has no other way to the end, and none
// to prove that a stream is empty.
func (t *Transport) End(ctx context.Context, stream string) (transport.End, error) {
	var (
		last *amqp091.Delivery
		held int
	)
	err := t.probe(ctx, stream, func(p probe) (err error) {
		if last, err = p.lastMessage(); err == nil {
			held, err = p.count(stream)
		}
		return err
	})
	if err != nil {
		return transport.End{}, err
	}
	end := transport.End{Held: uint64(held)}
	if last != nil {
		message := fromDelivery(stream, last)
		end.Next, end.Last = message.Offset+1, &message
	}
	return end, nil
}

// Resolve finds the first offset that a subscription would deliver.
func (t *Transport) Resolve(ctx context.Context, stream string, at transport.Position) (uint64, bool, error) {
	var first *amqp091.Delivery
	err := t.probe(ctx, stream, func(p probe) (err error) {
		first, err = p.firstAt(at)
		return err
	})
	if err != nil || first == nil {
		return 0, false, err
	}
	return offsetOf(first), true, nil
}

// firstAt returns the first message at a position, or nil after a quiet period.
func (p probe) firstAt(at transport.Position) (*amqp091.Delivery, error) {
	const tag = "peek"
	deliveries, err := p.consume(tag, transport.SubscriptionConfig{Stream: p.stream, From: at, Prefetch: 1})
	if err != nil {
		return nil, err
	}
	first, err := p.await(deliveries, at.Kind == transport.AtFirst)
	if err != nil {
		return nil, err
	}
	_, _, err = p.drain(tag, deliveries, first)
	return first, err
}

// await waits for one delivery. The round trip in the middle of the quiet
// period shows that the silence is the stream's, not the network's.
func (p probe) await(deliveries <-chan amqp091.Delivery, expectedUnlessEmpty bool) (*amqp091.Delivery, error) {
	quiet := p.conn.endpoint.Options.QuietPeriod
	if first, err := p.receiveWithin(quiet/2, deliveries); first != nil || err != nil {
		return first, err
	}
	count, err := p.count(p.stream)
	if err != nil {
		return nil, err
	}
	if count > 0 && expectedUnlessEmpty {
		return p.receiveWithin(recoveryQuietPeriods*quiet+min(time.Duration(count)*recoveryPerEntry, maxRecovery), deliveries)
	}
	return p.receiveWithin(quiet/2, deliveries)
}

func (p probe) receiveWithin(limit time.Duration, deliveries <-chan amqp091.Delivery) (*amqp091.Delivery, error) {
	select {
	case d, open := <-deliveries:
		if !open {
			return nil, p.ended()
		}
		return &d, nil
	case <-time.After(limit):
		return nil, nil
	case <-p.ctx.Done():
		return nil, p.ctx.Err()
	}
}

// drain cancels a consumer, and returns the last delivery and how many came
// after the one given. Once it has begun to deliver, the broker sends all that
// it has, up to the prefetch, before it handles the cancel.
func (p probe) drain(tag string, deliveries <-chan amqp091.Delivery, last *amqp091.Delivery) (*amqp091.Delivery, int, error) {
	cancelled := make(chan error, 1)
	go func() { cancelled <- p.Cancel(tag, false) }()
	count := 0
	var latest amqp091.Delivery
	for latest = range deliveries {
		last = &latest
		count++
	}
	if err := <-cancelled; err != nil {
		return nil, 0, err
	}
	if p.IsClosed() { // the library drops what it holds
		return nil, 0, p.ended()
	}
	return last, count, nil
}

// readAhead reads from a position as far as one prefetch reaches. It returns nil if
// there is nothing.
func (p probe) readAhead(from transport.Position) (first, last *amqp091.Delivery, more bool, err error) {
	const tag = "find-end"
	deliveries, err := p.consume(tag, transport.SubscriptionConfig{Stream: p.stream, From: from, Prefetch: endSearchPrefetch})
	if err != nil {
		return nil, nil, false, err
	}
	if first, err = p.await(deliveries, from.Kind == transport.AtOffset); err != nil {
		return nil, nil, false, err
	}
	last, count, err := p.drain(tag, deliveries, first)
	if first == nil {
		return last, last, last != nil, err // if anything came, it came late and may be cut short
	}
	return first, last, count+1 >= endSearchPrefetch, err
}

// lastMessage returns a message that was the last one at some time during the
// call, or a later one.
func (p probe) lastMessage() (*amqp091.Delivery, error) {
	start, last, more, err := p.readAhead(atLast)
	if err == nil && last == nil {
		var oldest *amqp091.Delivery
		if oldest, err = p.firstAt(atFirst); err != nil || oldest == nil {
			return nil, err
		}
		// Either the stream has only now begun to deliver, or the broker skips its last
		// chunk because that is compressed. Then read it from the start.
		start, last, more, err = p.readAhead(atLast)
		if last == nil {
			last, more = oldest, true
		}
	}
	for more && err == nil {
		if start != nil {
			// Under heavy writes these reads would never catch up. A newer last
			// chunk lies past the end that was asked for, and will do.
			newest, err := p.firstAt(atLast)
			if err != nil || newest != nil && offsetOf(newest) > offsetOf(start) {
				return newest, err
			}
		}
		var further *amqp091.Delivery
		_, further, more, err = p.readAhead(transport.Position{Kind: transport.AtOffset, Offset: offsetOf(last)})
		if further != nil {
			last = further
		}
	}
	return last, err
}
