package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/transport"
)

func (t *Transport) manage(ctx context.Context, work func(*channel) error) error {
	return t.onAny(ctx, pool.Key{}, work)
}

// Declare creates a stream or super stream.
func (t *Transport) Declare(ctx context.Context, d transport.Declaration) error {
	arguments := amqp091.Table{"x-queue-type": "stream"}
	for name, value := range d.Arguments() {
		arguments["x-"+name] = value
	}
	if d.Partitions > 0 {
		return t.declareSuperStream(ctx, d, arguments)
	}
	err := t.manage(ctx, func(ch *channel) error { return ch.declare(d.Name, arguments) })
	// The broker names only the first argument that differs.
	if errors.Is(err, transport.ErrConflict) && errors.Is(t.checkStream(ctx, d.Name), transport.ErrNotStream) {
		return transport.ErrNotStream
	}
	return err
}

func (ch *channel) declare(queue string, arguments amqp091.Table) error {
	_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
	return err
}

// count returns roughly how many messages a queue of any type holds.
func (ch *channel) count(queue string) (int, error) {
	state, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	return state.Messages, err
}

// declareSuperStream builds what the stream protocol's command does. The
// exchange marks it as complete, so it comes last, in one write with the
// bindings. An existing one is not bound again: a binding that differs in the
// width of an integer would list its partition twice.
func (t *Transport) declareSuperStream(ctx context.Context, d transport.Declaration, arguments amqp091.Table) error {
	switch err := t.findExchange(ctx, d.Name); {
	case err == nil:
		if _, err = t.superPartitions(ctx, d.Name); errors.Is(err, transport.ErrStreamNotFound) {
			return fmt.Errorf("%w: an exchange has this name", transport.ErrConflict)
		}
		return err
	case !errors.Is(err, transport.ErrStreamNotFound):
		return err
	}
	return t.manage(ctx, func(ch *channel) error {
		for i := range d.Partitions {
			if err := ch.declare(transport.PartitionName(d.Name, i), arguments); err != nil {
				return err
			}
		}
		err := ch.conn.socket.coalesce(func() error {
			const noWait = true
			err := ch.ExchangeDeclare(d.Name, amqp091.ExchangeDirect, true, false, false, noWait, amqp091.Table{"x-super-stream": true})
			for i := 0; i < d.Partitions && err == nil; i++ {
				order := amqp091.Table{"x-stream-partition-order": int64(i)}
				err = ch.QueueBind(transport.PartitionName(d.Name, i), strconv.Itoa(i), d.Name, noWait, order)
			}
			return err
		})
		if err != nil {
			return err
		}
		return ch.findExchange(d.Name)
	})
}

func (ch *channel) findExchange(name string) error {
	return ch.ExchangeDeclarePassive(name, amqp091.ExchangeDirect, true, false, false, false, nil)
}

func (t *Transport) findExchange(ctx context.Context, name string) error {
	return t.manage(ctx, func(ch *channel) error { return ch.findExchange(name) })
}

// checkStream asks to consume at an offset, which every other type of queue
// refuses. That takes read permission; the error then is ErrAccessDenied.
func (t *Transport) checkStream(ctx context.Context, name string) error {
	err := t.manage(ctx, func(ch *channel) error {
		_, err := ch.consume("check", transport.SubscriptionConfig{Stream: name, Prefetch: 1})
		return err
	})
	if errors.Is(err, errNoReplica) {
		return nil
	}
	return err
}

// findStream is checkStream for users who may only write, and must be trusted
// about the type.
func (t *Transport) findStream(ctx context.Context, name string) error {
	if err := t.checkStream(ctx, name); !errors.Is(err, transport.ErrAccessDenied) {
		return err
	}
	err := t.manage(ctx, func(ch *channel) error {
		_, err := ch.count(name)
		return err
	})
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

// superPartitions goes by the usual names, as the protocol cannot list bindings.
func (t *Transport) superPartitions(ctx context.Context, name string) ([]string, error) {
	var partitions []string
	err := t.manage(ctx, func(ch *channel) error {
		err := ch.findExchange(name)
		for err == nil {
			partition := transport.PartitionName(name, len(partitions))
			if _, err = ch.count(partition); err == nil {
				partitions = append(partitions, partition)
			}
		}
		return err
	})
	// A name that is closed to the user may be a partition, so it cannot end the list.
	if errors.Is(err, transport.ErrAccessDenied) {
		return nil, fmt.Errorf("%w; to count the partitions the user needs a permission, such as read, on each and on the name after the last", err)
	}
	if !missing(err) || len(partitions) == 0 {
		return nil, err
	}
	return partitions, t.findStream(ctx, partitions[0])
}

// Delete removes a stream or super stream.
func (t *Transport) Delete(ctx context.Context, name string) error {
	partitions, err := t.Partitions(ctx, name)
	for i := 0; i < len(partitions) && err == nil; i++ {
		err = t.checkStream(ctx, partitions[i])
	}
	if err != nil {
		return err
	}
	return t.manage(ctx, func(ch *channel) error {
		// From the last, so that an interrupted delete still finds the rest.
		for _, partition := range slices.Backward(partitions[1:]) {
			if err := ch.delete(partition, false); err != nil {
				return err
			}
		}
		if partitions[0] == name {
			return ch.delete(name, false)
		}
		// In one write, or the exchange could stay behind and block the name.
		const noWait = true
		err := ch.conn.socket.coalesce(func() error {
			return cmp.Or(ch.delete(partitions[0], noWait), ch.ExchangeDelete(name, false, noWait))
		})
		return cmp.Or(err, ch.Qos(0, 0, false)) // a round trip, for the outcome
	})
}

func (ch *channel) delete(queue string, noWait bool) error {
	_, err := ch.QueueDelete(queue, false, false, noWait)
	return err
}
