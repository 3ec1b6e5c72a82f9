package streams

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/runnel/runnel/internal/partition"
	"github.com/runnel/runnel/internal/wake"
)

// longestRetryDelay keeps a handler's retries from drifting hours apart.
const longestRetryDelay = time.Minute

// HandlerError is a handler's failure that stopped a run. The message at Offset
// and Index is unhandled, and is the first that the reader delivers next time.
type HandlerError struct {
	Stream string
	Offset uint64
	Index  int
	Err    error
}

func (e *HandlerError) Error() string {
	if e.Index > 0 {
		return fmt.Sprintf("the handler failed at offset %d, index %d: %v", e.Offset, e.Index, e.Err)
	}
	return fmt.Sprintf("the handler failed at offset %d: %v", e.Offset, e.Err)
}

// Unwrap returns the handler's error.
func (e *HandlerError) Unwrap() error { return e.Err }

// PanicError is a handler's panic, which counts as its error.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

type batchHandler = func(context.Context, []*Message) error

// dispatcher gives one partition's pending messages to the user's handler, and
// applies the failure policy. Its methods take two contexts: ctx is the handler's,
// and stop ends the work between two calls.
type dispatcher struct {
	*partition.Partition
	config      *ReaderConfig
	hooks       *Hooks
	deadLetters *deadLetters
	onError     func(error)
	tally       Tally // since the last report
}

// consume repeats step. It returns nil if it was only stopped.
func (d *dispatcher) consume(stop context.Context, step step) error {
	err := d.Consume(stop, func() error { return step(stop, d) })
	if errors.Is(err, errLoopEnded) || errors.As(err, new(*HandlerError)) {
		return err
	}
	return unlessEnded(stop, err)
}

// unlessEnded drops an error that the end of ctx may have caused.
func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (d *dispatcher) handleEach(ctx, stop context.Context, handler func(context.Context, *Message) error) error {
	if err := d.Await(stop, d.config.ReuseBuffers); err != nil {
		return err
	}
	batch := make([]*Message, 1)
	single := func(ctx context.Context, batch []*Message) error { return handler(ctx, batch[0]) }
	first := handler
	if d.hooks.Handle != nil {
		first = func(ctx context.Context, m *Message) error {
			batch[0] = m
			return d.call(ctx, single, batch)
		}
	}
	failure := d.untilFailure(ctx, stop, first)
	if failure == nil {
		return nil
	}
	batch[0] = &d.Pending()[0]
	return d.applyResult(ctx, stop, single, batch, failure)
}

// untilFailure is the fast path. It guards against a panic once for all messages.
func (d *dispatcher) untilFailure(ctx, stop context.Context, handler func(context.Context, *Message) error) (err error) {
	defer catchPanic(&err)
	d.Each(stop, func(m *Message) bool {
		err = handler(ctx, m)
		return err == nil
	})
	return err
}

func (d *dispatcher) handleBatch(ctx, stop context.Context, limits BatchConfig, handler batchHandler) error {
	batch, err := d.AwaitBatch(stop, limits.MaxMessages, limits.MaxBytes, limits.MaxWait)
	if err != nil {
		return err
	}
	return d.applyResult(ctx, stop, handler, batch, d.call(ctx, handler, batch))
}

func (d *dispatcher) call(ctx context.Context, handler batchHandler, batch []*Message) (err error) {
	if hook := d.hooks.Handle; hook != nil {
		var done func(error)
		ctx, done = hook(ctx, Handling{Stream: d.Stream(), Reader: d.config.Name, Messages: batch})
		if done != nil {
			defer func() { done(err) }()
		}
	}
	defer catchPanic(&err)
	return handler(ctx, batch)
}

func catchPanic(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: debug.Stack()}
	}
}

// applyResult acts on the handler's result for the first pending messages. It returns
// nil once they are handled, one way or another.
func (d *dispatcher) applyResult(ctx, stop context.Context, handler batchHandler, batch []*Message, err error) error {
	delay := d.config.RetryDelay
	for retries := d.config.Retries; retries > 0 && err != nil && !final(err); retries-- {
		d.onError(err)
		if err := wake.Sleep(stop, delay); err != nil {
			return err
		}
		delay = max(min(2*delay, longestRetryDelay), delay)
		err = d.call(ctx, handler, batch)
	}
	if err != nil && ctx.Err() != nil { // the shutdown is to blame, not the messages
		return ctx.Err()
	}
	if err != nil && !final(err) && d.config.OnFailure != nil {
		d.onError(err)
		err = d.config.OnFailure(err)
	}
	if request, ok := errors.AsType[*deadLetterRequest](err); ok && !errors.Is(err, ErrFenced) {
		err = d.deadLetters.publish(ctx, request, batch, &d.tally)
		if err != nil && ctx.Err() != nil {
			return err
		}
	}
	if err != nil {
		first := &d.Pending()[0]
		return &HandlerError{Stream: d.Stream(), Offset: first.Offset, Index: first.Index, Err: err}
	}
	d.Advance(len(batch))
	return nil
}

// final reports whether an error is past the help of retries and OnFailure. A
// fenced reader must stop: the messages are its successor's.
func final(err error) bool {
	return errors.As(err, new(*deadLetterRequest)) || errors.Is(err, ErrFenced)
}

func (d *dispatcher) report(handled int) {
	d.tally.Handled = handled
	d.hooks.Handled(d.tally)
	d.tally.Parked, d.tally.Rejected = 0, 0
}
