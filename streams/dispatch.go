package streams

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/runnel/runnel/internal/crash"
	"github.com/runnel/runnel/internal/partition"
	"github.com/runnel/runnel/internal/wake"
)

type (
	handler      = func(context.Context, *Message) error
	batchHandler = func(context.Context, []*Message) error
)

// dispatcher gives one partition's pending messages to the user's handler. Its methods
// take two contexts: ctx is the handler's, and stop ends the work between two calls.
type dispatcher struct {
	*partition.Partition
	*shared
	crashes *crash.Tracker // nil without MaxCrashes
	// lost reports that a member's link to its group has broken. A save could then fence its successor.
	lost func() bool

	// repeats is set while the first pending message is one that a handler has failed on.
	repeats          bool
	parked, rejected atomic.Int64 // since the last report
}

// shared is what a reader's dispatchers have in common.
type shared struct {
	config      *ReaderConfig
	hooks       *Hooks
	deadLetters *deadLetters
	control     control
	slots       chan struct{} // one for each running handler, with Concurrency
	gate        crash.Gate
	onError     func(error)
	log         *slog.Logger
}

// work is one way to consume a partition.
type work struct {
	// step handles up to limit of the pending messages, of which there are some. It stops
	// between two once stop has ended.
	step func(ctx, stop context.Context, d *dispatcher, limit int) error
	// alone replaces step for a message that must have no company. It is nil unless step
	// runs several handlers at once.
	alone func(ctx, stop context.Context, d *dispatcher, limit int) error
	// reach is about how many messages step may have begun and not finished.
	reach int
	// reuse allows messages to be overwritten once they are handled.
	reuse bool
}

// consume repeats the work. It returns nil if it was only stopped, and cursor.ErrAtStop
// at the reader's end.
func (d *dispatcher) consume(ctx, stop context.Context, w work) error {
	for {
		period, endPeriod, err := d.control.begin(stop, d)
		if err != nil {
			return nil
		}
		err = d.Consume(period, func() error { return d.step(ctx, period, w) })
		if !errors.Is(err, errLoopEnded) && !errors.As(err, new(*HandlerError)) {
			err = unlessEnded(period, err) // one that is final comes again
		}
		endPeriod()
		if err != nil {
			return err
		}
	}
}

// unlessEnded drops an error that the end of ctx may have caused.
func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (d *dispatcher) step(ctx, stop context.Context, w work) error {
	if err := d.Await(stop, w.reuse); err != nil {
		return err
	}
	if d.repeats {
		ctx = withRetry(ctx)
	}
	var err error
	if d.crashes != nil {
		err = d.stepCountingCrashes(ctx, stop, w)
	} else {
		err = w.step(ctx, stop, d, math.MaxInt)
	}
	d.repeats = err != nil && !errors.Is(err, ErrSequence)
	return err
}

func (d *dispatcher) handleEach(ctx, stop context.Context, limit int, handle handler) error {
	first := handle
	if d.hooks.Handle != nil {
		batch, single := make([]*Message, 1), singly(handle)
		first = func(ctx context.Context, m *Message) error {
			batch[0] = m
			return d.call(ctx, single, batch)
		}
	}
	failure := d.untilFailure(ctx, stop, limit, first)
	if failure == nil {
		return nil
	}
	return d.settleFirst(ctx, stop, singly(handle), []*Message{&d.Pending()[0]}, failure)
}

func singly(handle handler) batchHandler {
	return func(ctx context.Context, batch []*Message) error { return handle(ctx, batch[0]) }
}

// untilFailure is the fast path. It guards against a panic once for all messages.
func (d *dispatcher) untilFailure(ctx, stop context.Context, limit int, handle handler) (err error) {
	defer catchPanic(&err)
	d.Each(stop, limit, func(m *Message) bool {
		err = handle(ctx, m)
		return err == nil
	})
	return err
}

func (d *dispatcher) handleBatch(ctx, stop context.Context, limits BatchConfig, handle batchHandler) error {
	batch, err := d.AwaitBatch(stop, limits.MaxMessages, limits.MaxBytes, limits.MaxWait)
	if err != nil {
		return err
	}
	// The handler may reorder its slice, or filter it in place.
	return d.settleFirst(ctx, stop, handle, batch, d.call(ctx, handle, slices.Clone(batch)))
}

// settleFirst is settle for the first pending messages, and passes those that it can.
func (d *dispatcher) settleFirst(ctx, stop context.Context, handle batchHandler, batch []*Message, result error) error {
	unhandled, err := d.settle(ctx, stop, wake.Sleep, handle, batch, result)
	d.AdvanceExcept(len(batch), unhandled)
	return err
}

func (d *dispatcher) call(ctx context.Context, handle batchHandler, batch []*Message) (err error) {
	if hook := d.hooks.Handle; hook != nil {
		var done func(error)
		ctx, done = hook(ctx, Handling{Stream: d.Stream(), Reader: d.config.Name, Messages: batch})
		if done != nil {
			defer func() { done(err) }()
		}
	}
	defer catchPanic(&err)
	return handle(ctx, batch)
}

func catchPanic(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: debug.Stack()}
	}
}

func (d *dispatcher) report(handled int) {
	d.hooks.Handled(Tally{
		Stream: d.Stream(), Reader: d.config.Name,
		Handled: handled, Parked: int(d.parked.Swap(0)), Rejected: int(d.rejected.Swap(0)),
	})
}
