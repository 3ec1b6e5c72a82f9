package sidestream

import (
	"context"
	"errors"

	"github.com/runnel/runnel/transport"
)

// Exists reports whether the cell's stream does, without declaring it. A node may not
// yet know of one that was declared on another.
func (c *Cell) Exists(ctx context.Context) (bool, error) {
	if err := c.lock.Acquire(ctx); err != nil {
		return false, err
	}
	defer c.lock.Release()
	var err error
	if c.link == nil {
		c.link, err = c.transport.OpenPublisher(ctx, transport.PublisherConfig{Stream: c.stream})
	}
	if errors.Is(err, transport.ErrStreamNotFound) && !errors.Is(err, transport.ErrNotStream) {
		return false, nil
	}
	return err == nil, c.explain(err)
}

type writerKey struct{}

// AsWriter marks the loads of one who will go on to write. Those may declare the stream,
// which is the only sure way to learn that it is new. The mark is in the context so that
// it passes through a user's store that wraps ours.
func AsWriter(ctx context.Context) context.Context { return context.WithValue(ctx, writerKey{}, true) }

// IsWriter reports whether a context has that mark.
func IsWriter(ctx context.Context) bool { return ctx.Value(writerKey{}) != nil }
