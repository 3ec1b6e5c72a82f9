package streams

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/transport"
)

// Route is how a producer picks the partition of a super stream from a message's
// Key. The zero value hashes, and warns if the super stream has binding keys.
type Route uint8

const (
	// RouteByHash hashes the Key as RabbitMQ's other stream clients do. Messages
	// without one go to the partitions in turn.
	RouteByHash Route = iota + 1
	// RouteByKey sends a message to the partition that its Key is bound to. A Key
	// that is bound to none, or to several, is a *MessageError.
	RouteByKey
)

// WithBindingKeys says that stream is a super stream with these keys, in the order
// in which it was declared, and with the partitions "STREAM-KEY". Declare creates
// it so, and every other call finds it so. Give the option once for each stream.
//
// AMQP 0-9-1 needs this, as it cannot list bindings, and checks only that the
// partitions exist. The other transports check the whole list. A mismatch is
// ErrConflict.
func WithBindingKeys(stream string, keys ...string) Option {
	return withLayout(stream, superstream.FromKeys(stream, keys))
}

// Binding ties a key to a partition. Its fields are:
//
//	Key       string
//	Partition string // the whole name of a stream
type Binding = transport.Binding

// WithBindings is WithBindingKeys for partitions that are named in another way.
func WithBindings(stream string, bindings ...Binding) Option {
	return withLayout(stream, superstream.FromBindings(stream, bindings))
}

func withLayout(stream string, layout superstream.Layout) Option {
	return func(s *settings) { s.layouts[stream] = layout }
}

func (s settings) checkLayouts() error {
	for _, stream := range slices.Sorted(maps.Keys(s.layouts)) {
		if err := s.layouts[stream].Err; err != nil {
			return err
		}
	}
	return nil
}

// partitions lists the streams behind a name, and tells whether it is a super
// stream.
func (c *Client) partitions(ctx context.Context, name string) (streams []string, super bool, err error) {
	streams, super, err = c.bound(ctx, name)
	return superstream.Distinct(streams), super, err
}

// bound is partitions, with a stream listed once for each of its bindings.
func (c *Client) bound(ctx context.Context, name string) (streams []string, super bool, err error) {
	if err := checkStreamName(name); err != nil {
		return nil, false, err
	}
	err = retry.Call(ctx, func() (err error) {
		streams, err = c.transport.Partitions(ctx, name)
		if errors.Is(err, ErrUnavailable) {
			return cmp.Or(c.checkStorable(name), err)
		}
		return err
	})
	for _, stream := range streams {
		err = cmp.Or(err, streamname.CheckExisting(c.transport, stream))
	}
	if err != nil {
		return nil, false, err
	}
	if _, given := c.layouts[name]; !given {
		c.warnIfMisleading(name, streams)
	}
	return streams, streams[0] != name, nil
}

// checkStorable ends the wait for a stream that another client declared, and that the
// broker will never start. A super stream's own name is not stored that way.
func (c *Client) checkStorable(name string) error {
	if _, isSuper := c.layouts[name]; isSuper {
		return nil
	}
	return streamname.CheckExisting(c.transport, name)
}

// warnIfMisleading speaks for the clients that cannot see the trouble themselves.
func (c *Client) warnIfMisleading(name string, partitions []string) {
	if superstream.Misleads(name, partitions) {
		c.warnOnce("runnel: over AMQP a client would miss partitions of this super stream, or hash keys to other ones, "+
			"unless it is given the binding keys", name)
	}
}

// warnIfKeysNeeded is for the calls that take ErrStreamNotFound for an answer.
func (c *Client) warnIfKeysNeeded(name string, err error) {
	if errors.Is(err, superstream.ErrKeysNeeded) {
		c.warnOnce("runnel: an exchange has this name; if it is a super stream, AMQP finds it only when given the binding keys", name)
	}
}

func (c *Client) warnOnce(text, stream string) {
	if _, warned := c.warned.LoadOrStore([2]string{text, stream}, true); !warned {
		c.log.Warn(text, "stream", stream)
	}
}

// routing returns the streams that a producer writes to, and what picks among them.
func (c *Client) routing(ctx context.Context, stream string, route Route) (partitions []string, picker superstream.Picker, err error) {
	if route > RouteByKey {
		return nil, nil, invalidConfig("unknown Route %d", route)
	}
	bound, super, err := c.bound(ctx, stream)
	switch {
	case err != nil:
		return nil, nil, err
	case route == RouteByKey && !super:
		return nil, nil, invalidConfig("routing by key needs a super stream, and this stream has no partitions")
	case route == RouteByKey:
		picker, err = superstream.ByKey(ctx, c.transport, stream, bound, c.layouts[stream])
		return superstream.Distinct(bound), picker, err
	case route == 0 && super && superstream.HasKeys(ctx, c.transport, stream, bound, c.layouts[stream]):
		c.warnOnce("runnel: the super stream has binding keys, but messages go to its partitions by hash; "+
			"set the route to key, or to hash if that is meant", stream)
	}
	return superstream.Distinct(bound), superstream.ByHash(bound), nil
}

// route checks a message and picks its writer. It may ask the broker, so the lock
// is not held.
func (p *Producer) route(ctx context.Context, m *Message) (*writer, error) {
	if err := p.validate(m); err != nil {
		return nil, err
	}
	if !p.super {
		return p.writers[0], nil
	}
	i, err := p.picker.Pick(ctx, m.Key)
	return p.writers[i], err
}
