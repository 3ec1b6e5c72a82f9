package streams

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/keyed"
)

// stagedHandler returns what is left to do in the partition's order, or nil.
type stagedHandler = func(context.Context, *Message) (inOrder handler, _ error)

// handleConcurrently runs until stop ends, a message fails or limit is reached.
func (d *dispatcher) handleConcurrently(ctx, stop context.Context, limit int, handle stagedHandler) error {
	messages := d.Unordered(limit)
	unfinished, err := keyed.Run(stop, keyed.Config{
		Slots: d.slots, MaxBytes: d.config.BufferBytes, Fetch: messages.Take, Finished: messages.Finish,
		Handle: func(stop context.Context, m *Message) (func() error, error) { return d.handleOne(ctx, stop, m, handle) },
		// A checkpoint lists what is handled ahead of it. If the store drops that list, the
		// only way to repeat nothing is to leave no gaps.
		MustFillGaps: func() bool {
			return d.Keeper() != nil && context.Cause(stop) != errInterrupted && //nolint:errorlint // it is never wrapped
				d.Save(ctx) == nil && d.Keeper().DropsFields()
		},
	})
	messages.End(unfinished)
	if failure, failed := errors.AsType[*HandlerError](err); failed {
		return failure // and not the ends of the others' retries
	}
	return err
}

func (d *dispatcher) handleOne(ctx, stop context.Context, m *Message, handle stagedHandler) (inOrder func() error, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if d.crashes != nil {
		if err := d.gate.Enter(stop); err != nil {
			return nil, err
		}
		defer d.gate.Leave()
	}
	var rest handler
	batch, begin := []*Message{m}, func(ctx context.Context, _ []*Message) error {
		next, err := handle(ctx, m)
		if err == nil {
			rest = next
		}
		return err
	}
	if _, err = d.settle(ctx, stop, begin, batch, d.call(ctx, begin, batch)); err != nil || rest == nil {
		return nil, err
	}
	return func() error {
		_, err := d.settle(ctx, stop, singly(rest), batch, withoutPanic(ctx, rest, m))
		return err
	}, nil
}

func withoutPanic(ctx context.Context, handle handler, m *Message) (err error) {
	defer catchPanic(&err)
	return handle(ctx, m)
}
