package sequence

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/sidestream"
)

// write makes r the record, unless that is no longer this history's.
func (h *History) write(ctx context.Context, r record) error {
	if h.cell != nil {
		if err := h.whileOurs(ctx, r); err != nil {
			return err
		}
	}
	h.current = r
	return nil
}

// whileOurs stores next, which may be nil, or fails with ErrSuperseded.
func (h *History) whileOurs(ctx context.Context, next any) error {
	err := h.cell.Update(ctx, func(held sidestream.Value) (any, error) {
		if !held.Ours && held.JSON != nil {
			return nil, ErrSuperseded
		}
		return next, nil
	})
	h.shared = errors.Is(err, ErrSuperseded)
	return err
}

// Verify fails with ErrSuperseded if the record is no longer this history's.
func (h *History) Verify(ctx context.Context) error {
	if err := h.lock.Acquire(ctx); err != nil {
		return err
	}
	defer h.lock.Release()
	if h.shared {
		return ErrSuperseded
	}
	return h.whileOurs(ctx, nil)
}

// Poll is a cheap Verify, which may learn of a successor a little late.
func (h *History) Poll(ctx context.Context) error {
	if err := h.lock.Acquire(ctx); err != nil {
		return err
	}
	defer h.lock.Release()
	if h.shared {
		return ErrSuperseded
	}
	held, err := h.cell.Poll(ctx)
	if err != nil || held.Ours {
		return err
	}
	return h.whileOurs(ctx, nil)
}

// CheckBroker fails with ErrSuperseded if the broker has a higher sequence than this
// producer has queued. That shows a writer that has not touched the record.
func (h *History) CheckBroker(ctx context.Context, progress func() (queued, confirmed uint64)) error {
	if h.cell == nil {
		return nil
	}
	remembered, err := h.brokerSequence(ctx)
	if queued, _ := progress(); err != nil || remembered <= queued {
		return err
	}
	if err := h.lock.Acquire(ctx); err != nil {
		return err
	}
	defer h.lock.Release()
	h.shared = true
	return ErrSuperseded
}

// Raise keeps another producer's record from hiding what this one has stored. It
// goes by the broker's sequence, which starts again with a new stream.
func (h *History) Raise(ctx context.Context, confirmed uint64) error {
	if err := h.lock.Acquire(ctx); err != nil {
		return err
	}
	defer h.lock.Release()
	if confirmed <= h.current.Sequence {
		return nil
	}
	remembered, err := h.brokerSequence(ctx)
	if err != nil {
		return err
	}
	err = h.cell.Update(ctx, func(held sidestream.Value) (any, error) {
		r, err := h.parse(held.JSON)
		// A producer that is behind has stored nothing, and must not disturb the owner.
		if behind := confirmed < remembered && !r.Closed; err != nil || behind || remembered <= r.Sequence {
			return nil, err
		}
		r.Sequence, r.Closed, r.Tracked = remembered, false, false
		return r, nil
	})
	if err == nil {
		h.current.Sequence = confirmed
	}
	return err
}
