package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/transport"
)

// The protocol has no way to read a binding. Binding and unbinding answer the same
// whether or not it exists, and a mandatory publish tells only by storing a message.
// So all that can be checked is that the exchange and the streams exist.

// DeclareSuperStream builds what the stream protocol's command does. The exchange
// marks it as complete, so it comes last, in one write with the bindings. An
// existing one is not bound again: a binding that differs in its order, or in the
// width of that integer, would list its partition twice.
func (t *Transport) DeclareSuperStream(ctx context.Context, d transport.Declaration, bindings []transport.Binding) error {
	switch err := t.findExchange(ctx, d.Name); {
	case err == nil:
		if err = t.findStream(ctx, bindings[0].Partition); errors.Is(err, transport.ErrStreamNotFound) {
			return fmt.Errorf("%w: an exchange has this name", transport.ErrConflict)
		}
		return err
	case !errors.Is(err, transport.ErrStreamNotFound):
		return err
	}
	if err := t.declarePartitions(ctx, d, bindings); err != nil {
		return err
	}
	return t.manage(ctx, func(ch *channel) error {
		err := ch.conn.socket.coalesce(func() error {
			const noWait = true
			err := ch.ExchangeDeclare(d.Name, amqp091.ExchangeDirect, true, false, false, noWait, amqp091.Table{"x-super-stream": true})
			for i := 0; i < len(bindings) && err == nil; i++ {
				order := amqp091.Table{"x-stream-partition-order": int64(i)}
				err = ch.QueueBind(bindings[i].Partition, bindings[i].Key, d.Name, noWait, order)
			}
			return err
		})
		if err != nil {
			return err
		}
		return ch.findExchange(d.Name)
	})
}

// declarePartitions takes back the streams that it made if the broker has no room for
// all. They would use up the last places, and block the name on the stream protocol.
func (t *Transport) declarePartitions(ctx context.Context, d transport.Declaration, bindings []transport.Binding) error {
	var made []string
	for _, b := range bindings {
		isNew := missing(t.findQueue(ctx, b.Partition))
		err := t.declare(ctx, b.Partition, streamArguments(d))
		// Unless another client has completed the super stream with them meanwhile.
		if errors.Is(err, transport.ErrQueueLimit) && missing(t.findExchange(ctx, d.Name)) {
			for _, partition := range slices.Backward(made) {
				err = errors.Join(err, t.manage(ctx, func(ch *channel) error { return ch.delete(partition, false) }))
			}
		}
		if err != nil {
			return err
		}
		if isNew {
			made = append(made, b.Partition)
		}
	}
	return nil
}

func (ch *channel) findExchange(name string) error {
	return ch.ExchangeDeclarePassive(name, amqp091.ExchangeDirect, true, false, false, false, nil)
}

func (t *Transport) findExchange(ctx context.Context, name string) error {
	return t.lookUp(ctx, "exchange", name, func(ch *channel) error { return ch.findExchange(name) })
}

const maxNameBytes = 255

// superPartitions goes by the numbered names.
func (t *Transport) superPartitions(ctx context.Context, name string) ([]string, error) {
	var partitions []string
	next := func() string { return transport.PartitionName(name, len(partitions)) }
	err := t.findExchange(ctx, name)
	isExchange := err == nil
	if isExchange {
		err = t.about(ctx, next(), func(ch *channel) error {
			for len(next()) <= maxNameBytes {
				if _, err := ch.count(next()); err != nil {
					return err
				}
				partitions = append(partitions, next())
			}
			return classified{transport.ErrStreamNotFound}
		})
	}
	if errors.Is(err, errGarbled) && t.garblesNotFound("queue", next()) {
		if !endpoint.Before(t.version, 4, 2, 6) { // a missing permission would look the same
			return nil, fmt.Errorf("%w: over AMQP the partitions cannot be counted when their names are long and not ASCII; "+
				"give the binding keys, from 0 on", errors.ErrUnsupported)
		}
		err = transport.ErrStreamNotFound
	}
	switch {
	case errors.Is(err, transport.ErrAccessDenied):
		// A name that is closed to the user may be a partition, so it cannot end the list.
		return nil, fmt.Errorf("%w; to count the partitions the user needs a permission, such as read, on each and on the name after the last", err)
	case !missing(err) || !isExchange:
		return nil, err
	case len(partitions) == 0:
		return nil, superstream.ErrKeysNeeded
	}
	return partitions, t.findStream(ctx, partitions[0])
}

// CheckPartitions looks for the exchange and for each stream.
func (t *Transport) CheckPartitions(ctx context.Context, name string, partitions []string) error {
	if err := t.findStream(ctx, name); !missing(err) {
		return cmp.Or(err, superstream.ErrPlainStream)
	}
	if err := t.findExchange(ctx, name); err != nil {
		return err
	}
	for _, partition := range partitions {
		switch err := t.findStream(ctx, partition); {
		case errors.Is(err, transport.ErrStreamNotFound):
			return fmt.Errorf("%w: the binding keys given stand for the partition %q, and there is no such stream", transport.ErrConflict, partition)
		case err != nil:
			return err
		}
	}
	return nil
}

// DeletePartitions removes the streams and their exchange.
func (t *Transport) DeletePartitions(ctx context.Context, name string, partitions []string) error {
	for _, partition := range partitions {
		if err := t.checkStream(ctx, partition); err != nil {
			return err
		}
	}
	err := t.manage(ctx, func(ch *channel) error {
		// In one write, or the exchange could stay behind and block the name. From the
		// last, so that the rest is still found if the broker stops part of the way.
		err := ch.conn.socket.coalesce(func() error {
			const ifUnused, noWait = true, true
			for _, partition := range slices.Backward(partitions) {
				if err := ch.delete(partition, noWait); err != nil {
					return err
				}
			}
			return ch.ExchangeDelete(name, ifUnused, noWait)
		})
		return cmp.Or(err, ch.Qos(0, 0, false)) // a round trip, for the outcome
	})
	if !errors.Is(err, errInUse) {
		return err
	}
	// It may be an ordinary queue, which does not stop the stream protocol either.
	t.seeds[0].Options.Logger.Warn("runnel: more was bound to the deleted super stream than the partitions that AMQP knew of; "+
		"any other partitions remain as plain streams", "stream", name, "deleted", len(partitions))
	return t.manage(ctx, func(ch *channel) error { return ch.ExchangeDelete(name, false, false) })
}
