package amqp

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/waiting"
)

// A lock is a quorum queue with a single active consumer, so that it outlives
// any one node. It always holds a token message: whoever receives one is the
// holder, and the broker passes it on when that channel closes.
const (
	lockExpiry      = 10 * time.Minute     // the broker deletes a lock that is unused for this long
	lockHoldTimeout = 365 * 24 * time.Hour // a producer never acknowledges its token
	lockFailover    = time.Second          // or RabbitMQ 4.3 leaves the token with a dead node for a minute
)

// queueForLock returns deliveries that bring the token when the lock is won, and
// end when it is lost.
func (t *Transport) queueForLock(ctx context.Context, ch *channel, queue string) (<-chan amqp091.Delivery, error) {
	// The broker refuses other arguments for a lock that exists, so every release
	// must keep these.
	state, err := ch.QueueDeclare(queue, true, false, false, false, amqp091.Table{
		"x-queue-type":                    "quorum",
		"x-single-active-consumer":        true,
		"x-expires":                       lockExpiry.Milliseconds(),
		"x-consumer-timeout":              lockHoldTimeout.Milliseconds(),
		"x-delivery-limit":                int64(math.MaxInt32),
		"x-consumer-disconnected-timeout": lockFailover.Milliseconds(),
	})
	if err != nil {
		return nil, err
	}
	if err := ch.Qos(1, 0, false); err != nil {
		return nil, err
	}
	token, err := ch.Consume(queue, "lock", false, false, false, false, nil)
	if err != nil || state.Messages > 0 {
		return token, err
	}
	if err := t.addToken(ctx, queue); err != nil {
		return nil, classified{err}
	}
	return token, nil
}

// addToken keeps off the holder's connection, because alarms block one that has
// ever published.
func (t *Transport) addToken(ctx context.Context, queue string) error {
	defer waiting.For(ctx, "the broker to take a lock's token, which it does not during an alarm", "lock", queue).End()
	return t.onAny(ctx, pool.Key{Publishing: true}, func(ch *channel) error { return ch.publishToken(ctx, queue) })
}

func (ch *channel) publishToken(ctx context.Context, queue string) error {
	// After an alarm held this up, the token may no longer be wanted.
	if err := cmp.Or(ch.Confirm(false), ctx.Err()); err != nil {
		return err
	}
	confirmation, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp091.Publishing{})
	if err != nil {
		return err
	}
	stored, err := confirmation.WaitContext(ctx)
	if stored || err != nil {
		return err
	}
	return ch.unlessClosed(classified{errNacked})
}

// lock waits for the lock. The deliveries that it returns only ever end.
func (t *Transport) lock(ctx context.Context, ch *channel, queue string) (<-chan amqp091.Delivery, error) {
	token, err := t.queueForLock(ctx, ch, queue)
	if err != nil {
		return nil, err
	}
	select {
	case _, won := <-token:
		if !won {
			return nil, ch.ended()
		}
		return token, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
