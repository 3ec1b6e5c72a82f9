package amqp

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/transport"
)

func (t *Transport) manage(ctx context.Context, work func(*channel) error) error {
	return t.onAny(ctx, pool.Key{}, work)
}

// Declare creates a stream or super stream.
func (t *Transport) Declare(ctx context.Context, d transport.Declaration) error {
	if d.Partitions > 0 {
		return t.DeclareSuperStream(ctx, d, d.Bindings())
	}
	err := t.declare(ctx, d.Name, streamArguments(d))
	// The broker names only the first argument that differs.
	if errors.Is(err, transport.ErrConflict) && errors.Is(t.checkStream(ctx, d.Name), transport.ErrNotStream) {
		return transport.ErrNotStream
	}
	return err
}

func streamArguments(d transport.Declaration) amqp091.Table {
	arguments := amqp091.Table{"x-queue-type": "stream"}
	for name, value := range d.Arguments() {
		arguments["x-"+name] = value
	}
	return arguments
}

func (t *Transport) declare(ctx context.Context, queue string, arguments amqp091.Table) error {
	err := t.about(ctx, queue, func(ch *channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
		return err
	})
	if errors.Is(err, errGarbled) {
		return t.whyNotDeclared(ctx, queue)
	}
	return err
}

// findQueue looks for a queue of any type.
func (t *Transport) findQueue(ctx context.Context, queue string) error {
	return t.lookUp(ctx, "queue", queue, func(ch *channel) error {
		_, err := ch.count(queue)
		return err
	})
}

// count returns roughly how many messages a queue of any type holds.
func (ch *channel) count(queue string) (int, error) {
	state, err := ch.inspect(queue)
	return state.Messages, err
}

func (ch *channel) inspect(queue string) (amqp091.Queue, error) {
	return ch.QueueDeclarePassive(queue, true, false, false, false, nil)
}

// checkStream asks to consume at an offset, which every other type of queue
// refuses. That takes read permission; the error then is ErrAccessDenied.
func (t *Transport) checkStream(ctx context.Context, name string) error {
	err := t.about(ctx, name, func(ch *channel) error {
		_, err := ch.consume("check", transport.SubscriptionConfig{Stream: name, Prefetch: 1})
		return err
	})
	if errors.Is(err, errNoReplica) {
		return nil
	}
	return t.orMissing(ctx, name, err)
}

// findStream is checkStream for users who may only write, and must be trusted
// about the type.
func (t *Transport) findStream(ctx context.Context, name string) error {
	if err := t.checkStream(ctx, name); !errors.Is(err, transport.ErrAccessDenied) {
		return err
	}
	err := t.findQueue(ctx, name)
	// The broker's refusal asks for configure, which is more than most users should get.
	if errors.Is(err, transport.ErrAccessDenied) {
		return fmt.Errorf("%w; for this look-up read or write will do too, except on RabbitMQ 4.2.6 and 4.3.0", err)
	}
	return err
}

func missing(err error) bool {
	return errors.Is(err, transport.ErrStreamNotFound) && !errors.Is(err, transport.ErrNotStream)
}

// Partitions lists the streams behind name.
func (t *Transport) Partitions(ctx context.Context, name string) ([]string, error) {
	err := t.findStream(ctx, name)
	if missing(err) {
		return t.superPartitions(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	return []string{name}, nil
}

// Delete removes a stream or super stream.
func (t *Transport) Delete(ctx context.Context, name string) error {
	partitions, err := t.Partitions(ctx, name)
	switch {
	case err != nil:
		return err
	case partitions[0] != name:
		return t.DeletePartitions(ctx, name, partitions)
	}
	if err := t.checkStream(ctx, name); err != nil {
		return err
	}
	return t.manage(ctx, func(ch *channel) error { return ch.delete(name, false) })
}

func (ch *channel) delete(queue string, noWait bool) error {
	_, err := ch.QueueDelete(queue, false, false, noWait)
	return err
}
