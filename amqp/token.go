package amqp

import (
	"cmp"
	"context"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/waiting"
)

// The types of a lock's tokens are a stored format. They also explain one that a
// policy sends to a dead-letter queue.
const (
	plainToken    = "runnel.lock-token"
	handOverToken = "runnel.lock-token.hand-over"
)

// comesFromAHolder reports whether a token shows that someone has just given the lock up.
func comesFromAHolder(token amqp091.Delivery) bool {
	return token.Redelivered || token.Type == handOverToken
}

// onTokenChannel keeps off the holder's connection, because alarms block one that has
// ever published.
func (t *Transport) onTokenChannel(ctx context.Context, queue string, work func(*channel) error) error {
	defer waiting.For(ctx, "the broker to take a lock's token, which it does not during an alarm", "lock", queue).End()
	return t.onAny(ctx, pool.Key{Publishing: true}, work)
}

// topUp adds a token, unless one lies in the queue.
func (t *Transport) topUp(ctx context.Context, queue string) error {
	return t.onTokenChannel(ctx, queue, func(ch *channel) error {
		if lying, err := ch.count(queue); err != nil || lying > 0 {
			return err
		}
		return ch.publishToken(ctx, queue, plainToken)
	})
}

func (t *Transport) passToken(ctx context.Context, queue string) error {
	return t.onTokenChannel(ctx, queue, func(ch *channel) error { return ch.publishToken(ctx, queue, handOverToken) })
}

func (ch *channel) publishToken(ctx context.Context, queue, kind string) error {
	// After an alarm held this up, the token may no longer be wanted.
	if err := cmp.Or(ch.Confirm(false), ctx.Err()); err != nil {
		return err
	}
	confirmation, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp091.Publishing{Type: kind})
	if err != nil {
		return err
	}
	stored, err := confirmation.WaitContext(ctx)
	if stored || err != nil {
		return err
	}
	return ch.unlessClosed(classified{errNacked})
}
