package split

import (
	"context"
	"errors"
	"slices"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

const (
	// The search for first parts ends this far before the reader's start, or when it
	// has met this many parts.
	searchOffsets = 1 << 24
	searchParts   = 1 << 16
	// nearby is how far apart two parts may lie to be fetched over one link.
	nearby = 16
)

// directory knows where the parts lie that the assembler has not taken. With it, no
// stretch of the stream is searched twice, however many last parts ask for one.
type directory struct {
	// The reader has fetched from start up to next, and the search has gone back from
	// start to floor. next is 0 before the first fetch.
	floor, start, next uint64
	messages           map[string]listing
	parts              int
}

type listing struct {
	offsets  []uint64 // in any order, and without the last part's
	hasFirst bool
}

func (d *directory) note(part partInfo, offset uint64, limit int) {
	if d.parts >= limit || part.isLast() {
		return
	}
	if d.messages == nil {
		d.messages = map[string]listing{}
	}
	l := d.messages[part.id]
	d.messages[part.id] = listing{append(l.offsets, offset), l.hasFirst || part.index == 0}
	d.parts++
}

func (d *directory) remove(id string) {
	d.parts -= len(d.messages[id].offsets)
	delete(d.messages, id)
}

// search goes on backwards, in ever larger steps, until it has a message's first part.
func (d *directory) search(ctx context.Context, t transport.Transport, stream string, wanted partInfo) error {
	lowest := d.start - min(d.start, searchOffsets)
	for !d.messages[wanted.id].hasFirst && d.floor > lowest && d.parts < searchParts {
		from := d.floor - min(max(uint64(wanted.index), 3*(d.start-d.floor)), d.floor-lowest)
		next := from
		err := retry.WhileUnreadable(func() error {
			return scan.Range(ctx, t, stream, next, d.floor, func(m *transport.Message) {
				if part, isPart := partOf(m); isPart {
					d.note(part, m.Offset, searchParts)
				}
				next = m.Offset + 1
			})
		})
		if err != nil && !errors.Is(err, transport.ErrUnreadable) {
			return err
		}
		d.floor = from
	}
	return nil
}

// Backfill fetches the earlier parts of the wanted messages that end in fetched,
// and began before the reader did. A split message lies at its last part, so a
// start at or before that offset must deliver it. Backfill must see all that is
// fetched, before Add does.
func (a *Assembler) Backfill(ctx context.Context, t transport.Transport, fetched []transport.Message, wanted func(*transport.Message) bool) error {
	d := &a.directory
	if d.next == 0 && len(fetched) > 0 {
		d.floor, d.start = fetched[0].Offset, fetched[0].Offset
	}
	begun := map[string]bool{}
	for i := range fetched {
		m := &fetched[i]
		if m.Headers == nil {
			continue
		}
		switch part, isPart := partOf(m); {
		case !isPart:
			continue
		case part.index == 0:
			begun[part.id] = true
		case m.Offset < d.next, begun[part.id], a.knows(part.id):
		case !part.isLast():
			d.note(part, m.Offset, 2*searchParts) // a search leaves room for these
		case wanted(m):
			if err := a.fetchParts(ctx, t, m, part); err != nil {
				return err
			}
			fallthrough
		default:
			d.remove(part.id)
		}
		d.next = max(d.next, m.Offset+1)
	}
	if len(fetched) > 0 {
		d.next = fetched[len(fetched)-1].Offset + 1
	}
	return nil
}

// fetchParts leaves the message either waiting for last, or reported as abandoned.
func (a *Assembler) fetchParts(ctx context.Context, t transport.Transport, last *transport.Message, wanted partInfo) error {
	err := retry.Forever(ctx, func() error {
		err := a.directory.search(ctx, t, last.Stream, wanted)
		if l := a.directory.messages[wanted.id]; err == nil && l.hasFirst {
			err = visitOffsets(ctx, t, last.Stream, l.offsets, func(m *transport.Message) {
				if part, isPart := partOf(m); isPart && part.id == wanted.id && !part.isLast() {
					a.Add(m)
				}
			})
		}
		return err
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

// visitOffsets visits the messages at the offsets in order, and a few between them.
func visitOffsets(ctx context.Context, t transport.Transport, stream string, offsets []uint64, visit func(*transport.Message)) error {
	slices.Sort(offsets)
	for len(offsets) > 0 {
		n := 1
		for n < len(offsets) && offsets[n]-offsets[n-1] <= nearby {
			n++
		}
		if err := scan.Range(ctx, t, stream, offsets[0], offsets[n-1]+1, visit); err != nil {
			return err
		}
		offsets = offsets[n:]
	}
	return nil
}
