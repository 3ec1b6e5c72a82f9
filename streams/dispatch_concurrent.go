package streams

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/crash"
	"github.com/runnel/runnel/internal/keyed"
	"github.com/runnel/runnel/internal/wake"
)

// stagedHandler returns what is left to do in the partition's order, or nil, and about how
// much memory that holds.
type stagedHandler = func(context.Context, *Message) (inOrder handler, bytes int, _ error)

// handleConcurrently runs until stop ends, a message fails or limit is reached.
func (d *dispatcher) handleConcurrently(ctx, stop context.Context, limit int, handle stagedHandler) error {
	messages := d.Unordered(limit)
	unfinished, err := keyed.Run(stop, keyed.Config{
		Slots: d.slots, MaxBytes: d.config.BufferBytes, Fetch: messages.Take, Finished: messages.Finish,
		Handle: func(stop context.Context, m *Message, slot *keyed.Slot) (keyed.Rest, error) {
			return d.handleOne(ctx, stop, m, slot, handle)
		},
		// A checkpoint lists what is handled ahead of it. If the store drops that list, the
		// only way to repeat nothing is to leave no gaps. It takes a save to find that out.
		MustFillGaps: func() bool {
			return d.Keeper() != nil && context.Cause(stop) != errInterrupted && //nolint:errorlint // it is never wrapped
				!d.lost() && d.Save(ctx) == nil && d.Keeper().DropsFields()
		},
	})
	messages.End(unfinished)
	if failure, failed := errors.AsType[*HandlerError](err); failed {
		return failure // and not the ends of the others' retries
	}
	return err
}

func (d *dispatcher) handleOne(ctx, stop context.Context, m *Message, slot *keyed.Slot, handle stagedHandler) (rest keyed.Rest, err error) {
	if err := ctx.Err(); err != nil {
		return rest, err
	}
	running := permit{slot: slot}
	if d.crashes != nil {
		running.gate = &d.gate
	}
	if err := running.enter(stop); err != nil {
		return rest, err
	}
	defer running.leave()
	var inOrder handler
	batch, begin := []*Message{m}, func(ctx context.Context, _ []*Message) error {
		next, bytes, err := handle(ctx, m)
		if err == nil {
			inOrder, rest.Bytes = next, bytes
		}
		return err
	}
	if _, err = d.settle(ctx, stop, running.sleep, begin, batch, d.call(ctx, begin, batch)); err != nil || inOrder == nil {
		return keyed.Rest{}, err
	}
	rest.InOrder = func() error {
		_, err := d.settle(ctx, stop, wake.Sleep, singly(inOrder), batch, withoutPanic(ctx, inOrder, m))
		return err
	}
	return rest, nil
}

// resultBytes measures the kinds of result that are likely to be large.
func resultBytes(result any) (bytes int) {
	switch result := result.(type) {
	case []Message:
		for i := range result {
			bytes += keyed.Size(&result[i])
		}
	case Message:
		bytes = keyed.Size(&result)
	case []byte:
		bytes = len(result)
	case string:
		bytes = len(result)
	}
	return bytes
}

// permit is what a running handler holds, and what a message gives up while it awaits a retry.
type permit struct {
	slot    *keyed.Slot
	gate    *crash.Gate // nil without MaxCrashes
	entered bool
}

func (p *permit) enter(stop context.Context) (err error) {
	if p.gate != nil {
		err = p.gate.Enter(stop)
		p.entered = err == nil
	}
	return err
}

func (p *permit) leave() {
	if p.entered {
		p.entered = false
		p.gate.Leave()
	}
}

func (p *permit) sleep(stop context.Context, pause time.Duration) error {
	p.leave()
	if err := p.slot.Sleep(stop, pause); err != nil {
		return err
	}
	return p.enter(stop)
}

func withoutPanic(ctx context.Context, handle handler, m *Message) (err error) {
	defer catchPanic(&err)
	return handle(ctx, m)
}
