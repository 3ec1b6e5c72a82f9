package streams

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// staleLock, with some time for each partition, is when a client that holds the
// lock to create a super stream counts as gone.
const staleLock = 15 * time.Second

// createSuperStream keeps clients from doing that at the same time. When two do,
// the broker undoes the loser's work by deleting the winner's exchange, and the
// partitions that are left block the name for good.
//
// The lock belongs to whoever created a small stream. A user who may not create it,
// or delete a stale one, goes ahead without. So does one who needs its place under the
// broker's limit on queues.
func (c *Client) createSuperStream(ctx context.Context, d transport.Declaration) error {
	// The name is a stored format. The random limit makes the stream a conflict for
	// every other client.
	lock := transport.Declaration{Name: sidename.For("declare", d.Name, "turn"), MaxBytes: 1<<20 + rand.Int64N(1<<40)}
	limit := staleLock + time.Duration(d.Partitions)*timePerPartition
	err := c.tryLock(ctx, lock)
	wait := waiting.For(ctx, "another client that is creating the super stream", "lock", lock.Name)
	defer wait.End()
	for pace, since := (retry.Backoff{}), time.Now(); errors.Is(err, ErrConflict); err = c.tryLock(ctx, lock) {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		if made, _ := c.transport.Partitions(ctx, d.Name); len(made) >= d.Partitions {
			return nil
		}
		if time.Since(since) > limit {
			err = c.Delete(ctx, lock.Name)
			if errors.Is(err, ErrAccessDenied) {
				break
			}
			if err != nil && !errors.Is(err, ErrStreamNotFound) {
				return err
			}
			since = time.Now()
		}
	}
	wait.End()
	create := func() error { return retry.Call(ctx, func() error { return c.transport.Declare(ctx, d) }) }
	switch {
	case err == nil:
		err = create()
		_ = c.Delete(ctx, lock.Name) // or else it goes stale
		if !errors.Is(err, ErrQueueLimit) {
			return err
		}
	case errors.Is(err, ErrUnavailable):
		return err
	}
	return create()
}

// tryLock declares twice, because the broker does not compare the settings of two
// declarations that collide.
func (c *Client) tryLock(ctx context.Context, lock transport.Declaration) error {
	if err := streamname.CheckNew(c.transport, lock.Name); err != nil {
		return err
	}
	return retry.Call(ctx, func() error {
		if err := c.transport.Declare(ctx, lock); err != nil {
			return err
		}
		return c.transport.Declare(ctx, lock)
	})
}
