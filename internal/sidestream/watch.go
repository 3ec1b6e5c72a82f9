package sidestream

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/transport"
)

// Watch is Peek for a caller that asks again and again. It keeps a link open for that, and
// so asks the broker nothing after the first call. It neither writes nor declares.
func (c *Cell) Watch(ctx context.Context) (value Value, err error) {
	if err := c.lock.Acquire(ctx); err != nil {
		return value, err
	}
	defer c.lock.Release()
	if c.known == nil {
		_, err = c.read(ctx, false)
	}
	// Over AMQP the last records are not acknowledged, and would meet the consumer timeout.
	if took := c.follower.took; !took.IsZero() && time.Since(took) > followerIdle {
		c.follower.close()
	}
	for more := true; more && err == nil; {
		more, err = c.follow(ctx, pollWait, func(record, bool) {})
	}
	if err != nil {
		c.follower.close()
		c.known = nil
		return value, c.explain(err)
	}
	return c.value(), nil
}

// Owned reports whether the value's writer named itself, as all do that compare and set. It
// is false if there is no value.
func (c *Cell) Owned(ctx context.Context) (bool, error) {
	s, _, err := c.readToEnd(ctx)
	if errors.Is(err, transport.ErrStreamNotFound) {
		return false, nil
	}
	return s.owner != "", c.explain(err)
}
