package split

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

// backfillOffsets bounds the search for a split message's first part.
const backfillOffsets = 1 << 24

// Backfill fetches the earlier parts of the wanted messages that end in fetched,
// and began before the reader did. A split message lies at its last part, so a
// start at or before that offset must deliver it.
func (a *Assembler) Backfill(ctx context.Context, t transport.Transport, fetched []transport.Message, wanted func(*transport.Message) bool) error {
	begun := map[string]bool{}
	for i := range fetched {
		m := &fetched[i]
		if m.Headers == nil {
			continue
		}
		switch part, isPart := partOf(m); {
		case !isPart:
		case part.index == 0:
			begun[part.id] = true
		case part.isLast() && wanted(m) && !begun[part.id] && !a.knows(part.id):
			if err := a.fetchParts(ctx, t, m, part); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetchParts leaves the message either waiting for last, or reported as abandoned.
func (a *Assembler) fetchParts(ctx context.Context, t transport.Transport, last *transport.Message, wanted partInfo) error {
	var (
		first uint64
		found bool
	)
	err := retry.Forever(ctx, func() error {
		floor := last.Offset - min(last.Offset, backfillOffsets)
		err := scan.Backward(ctx, t, last.Stream, floor, last.Offset, uint64(wanted.index), func(m *transport.Message) {
			if part, isPart := partOf(m); isPart && part.id == wanted.id && part.index == 0 {
				first, found = m.Offset, true
			}
		}, func() bool { return found })
		if err != nil || !found {
			return err
		}
		return scan.Range(ctx, t, last.Stream, first, last.Offset, func(m *transport.Message) {
			if part, isPart := partOf(m); isPart && part.id == wanted.id && !part.isLast() {
				a.Add(m)
			}
		})
	})
	if err != nil {
		a.forget(wanted.id)
		if !errors.Is(err, transport.ErrUnreadable) {
			return err
		}
	}
	if !a.knows(wanted.id) {
		a.giveUp(wanted.id, Abandoned{Stream: last.Stream, Offset: last.Offset, Key: last.Key, Size: wanted.size, Reason: "its first part is out of reach"})
	}
	return nil
}
