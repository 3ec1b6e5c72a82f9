package streams

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
)

// Pause stops the reader from calling handlers until Resume. It does not wait for calls
// that are under way, so a handler may call it. The reader keeps its partitions and its
// connection, and reads ahead no further than BufferBytes. It still takes part in its
// group, saves its checkpoint, and can be closed.
func (r *Reader) Pause() { r.shared.control.pause() }

// Resume undoes Pause. A message that was waiting for a retry is handled first.
func (r *Reader) Resume() { r.shared.control.resume() }

// Seek moves the reader to a position, backwards or forwards, and saves that as its
// checkpoint. The next message that it delivers is the first one there. Seek does not wait
// for calls that are under way, so a handler may call it. Until stays as it was. An offset
// that retention has removed is ErrExpired, and the reader stays where it is.
//
// A member of a group moves the partitions that it holds, and fails if it holds none. To
// move a whole group, use Client.SetCheckpoint.
func (r *Reader) Seek(ctx context.Context, to Position) error {
	ctx, cancel := wake.Either(r.reporting(ctx), r.life)
	defer cancel()
	held := slices.DeleteFunc(slices.Clone(r.dispatchers), func(d *dispatcher) bool { return !d.Active() })
	err := cmp.Or(context.Cause(r.life), to.validate(r.super))
	if err == nil && len(held) == 0 {
		err = invalidConfig("this member of the group holds no partition")
	}
	// Nothing moves unless the position is found in every partition.
	targets := make([]offsets.Checkpoint, len(held))
	if err == nil {
		err = retry.Each(ctx, len(held), func(ctx context.Context, i int) (err error) {
			targets[i], err = held[i].Locate(ctx, to.at)
			return err
		})
	}
	if err == nil {
		err = retry.Each(ctx, len(held), func(ctx context.Context, i int) error {
			err := held[i].Seek(ctx, targets[i])
			if err == nil {
				r.shared.control.interrupt(held[i])
			}
			return err
		})
	}
	return during("seek in", r.stream, err)
}

// errInterrupted ends a period for the sake of Pause or Seek.
var errInterrupted = errors.New("the reader was paused or moved")

// control cuts each partition's work into periods, between which it may pause or seek. A
// period's context is what already stops the work between two messages, so a reader that
// is never interrupted pays nothing.
type control struct {
	mu      sync.Mutex
	resumed chan struct{} // nil unless paused
	periods map[*dispatcher]context.CancelCauseFunc
}

// begin waits while the reader is paused. It fails once stop has ended.
func (c *control) begin(stop context.Context, d *dispatcher) (period context.Context, end func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.resumed != nil && stop.Err() == nil {
		resumed := c.resumed
		c.mu.Unlock()
		_ = wake.Await(stop, resumed)
		c.mu.Lock()
	}
	if stop.Err() != nil {
		return nil, nil, stop.Err()
	}
	if c.periods == nil {
		c.periods = map[*dispatcher]context.CancelCauseFunc{}
	}
	period, cancel := context.WithCancelCause(stop)
	c.periods[d] = cancel
	return period, func() { cancel(nil) }, nil
}

func (c *control) interrupt(d *dispatcher) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.periods[d]; cancel != nil {
		cancel(errInterrupted)
	}
}

func (c *control) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resumed == nil {
		c.resumed = make(chan struct{})
	}
	for _, cancel := range c.periods {
		cancel(errInterrupted)
	}
}

func (c *control) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resumed != nil {
		close(c.resumed)
		c.resumed = nil
	}
}

func (c *control) paused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resumed != nil
}
