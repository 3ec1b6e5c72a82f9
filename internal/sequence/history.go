// Package sequence works out how far a named producer's messages are stored, and so
// which may be sent again. Package streams uses it for ProducerConfig.Name and
// ProducerConfig.Deduplicate.
//
// There are three sources. The broker's own sequence is exact, but it knows
// only native publishers, and only the latest 255. Every message is stamped with
// its producer and sequence, which the tail of the stream shows over either
// protocol. And a record in the stream runnel.sequence.STREAM.NAME.HASH says how
// far back that tail can matter.
package sequence

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// record is the stored format. Its version is that of the side stream's record.
type record struct {
	// Sequence is stored, and no message below the offset Next has a higher one.
	Sequence    uint64 `json:"sequence"`
	Next        uint64 `json:"next"`
	Fingerprint uint64 `json:"fingerprint,string"`
	// Closed says that the producer stopped here with nothing in doubt.
	Closed bool `json:"closed,omitempty"`
	// Tracked says that the broker deduplicated whatever it sent from here on.
	Tracked bool `json:"tracked,omitempty"`
}

// History follows one producer name in one stream. It is safe for concurrent
// use, and does not retry. Its callers hold an open publisher of that name, so
// that on a transport with a lock nobody else is writing.
type History struct {
	transport    transport.Transport
	tracker      transport.SequenceTracker // nil if the broker does not deduplicate
	stream, name string
	cell         *sidestream.Cell // nil if the name ends with the process

	lock     wake.Lock
	current  record
	proposed *record // becomes current when its sequence is confirmed
	orphaned bool    // the stream was created again under this producer
}

// New returns the history of a name. A durable one outlives the process.
func New(t transport.Transport, stream, name string, durable bool) *History {
	h := &History{transport: t, stream: stream, name: name, lock: wake.NewLock()}
	h.tracker, _ = transport.Find[transport.SequenceTracker](t)
	if durable {
		h.cell = sidestream.New(t, sidename.For("sequence", stream, name))
	}
	return h
}

// Open returns the last sequence that earlier runs stored, or 0. It must succeed
// before anything is sent.
func (h *History) Open(ctx context.Context) (uint64, error) {
	stored, end, err := h.find(ctx, (*sidestream.Cell).Load, h.lastStamp)
	if err != nil {
		return 0, err
	}
	return stored, h.adopt(ctx, h.recordAt(end, stored))
}

// Peek is Open for an observer: it writes nothing, and does not wait for a producer
// that is running to fall silent.
func (h *History) Peek(ctx context.Context) (uint64, error) {
	stored, _, err := h.find(ctx, (*sidestream.Cell).Peek, h.stampBefore)
	return stored, err
}

type (
	readFunc   func(*sidestream.Cell, context.Context) (json.RawMessage, error)
	searchFunc func(ctx context.Context, floor uint64, end transport.End) (uint64, error)
)

func (h *History) find(ctx context.Context, read readFunc, search searchFunc) (stored uint64, end transport.End, err error) {
	last, remembered, err := h.lastRecord(ctx, read)
	if err == nil {
		end, err = h.transport.End(ctx, h.stream)
	}
	if err != nil {
		return 0, end, err
	}
	var stamped uint64
	if brokerKnows := last.Tracked && remembered > 0; !last.Closed && !brokerKnows {
		stamped, err = search(ctx, last.Next, end)
	}
	return max(last.Sequence, remembered, stamped), end, err
}

// lastRecord returns the last record and the broker's sequence. Without a record
// nothing was ever stamped, which is as good as a closed one.
func (h *History) lastRecord(ctx context.Context, read readFunc) (last record, remembered uint64, err error) {
	if h.cell == nil {
		return record{Closed: true}, 0, nil
	}
	if remembered, err = h.brokerSequence(ctx); err != nil {
		return last, 0, err
	}
	value, err := read(h.cell, ctx)
	if err != nil || value == nil {
		return record{Closed: true}, remembered, err
	}
	if err := json.Unmarshal(value, &last); err != nil {
		return last, 0, fmt.Errorf("%w for producer %q: %w", sidestream.ErrBadRecord, h.name, err)
	}
	last, err = h.validated(ctx, last)
	return last, remembered, err
}

// validated voids a record that outlived its stream. Trusting it would make the
// producer skip messages that the new stream never had. This also waits for a
// stream that is silent after a restart, and would otherwise seem empty.
func (h *History) validated(ctx context.Context, r record) (record, error) {
	recreated, err := scan.Recreated(ctx, h.transport, h.stream, scan.Mark{Next: r.Next, Fingerprint: r.Fingerprint})
	if recreated || r.Next == 0 && r.Sequence > 0 {
		return record{}, err
	}
	return r, err
}

func (h *History) brokerSequence(ctx context.Context) (uint64, error) {
	if h.tracker == nil {
		return 0, nil
	}
	return h.tracker.LastSequence(ctx, h.stream, h.name)
}

// Resume returns the sequence up to which messages must not be sent again after
// a reconnect, given the highest one confirmed. It is 0 when the broker will
// discard the repeats itself.
func (h *History) Resume(ctx context.Context, confirmed uint64) (uint64, error) {
	if remembered, err := h.brokerSequence(ctx); err != nil || remembered > 0 {
		return 0, err
	}
	if err := h.lock.Acquire(ctx); err != nil {
		return 0, err
	}
	known := h.current
	h.lock.Release()
	end, err := h.transport.End(ctx, h.stream)
	if err == nil && (end.Next < known.Next || end.Next == 0 && confirmed > 0) {
		if known.Next == 0 {
			known = record{Next: 1, Fingerprint: scan.AnyMessage}
		}
		if known, err = h.validated(ctx, known); err == nil {
			end, err = h.transport.End(ctx, h.stream)
		}
	}
	if err != nil {
		return 0, err
	}
	return h.lastStamp(ctx, known.Next, end)
}

// firstRange is how many offsets the search for a stamp begins with.
const firstRange = 64

// stampBefore searches back from the end, as far as floor, for this name's last stamp.
func (h *History) stampBefore(ctx context.Context, floor uint64, end transport.End) (highest uint64, err error) {
	see := func(m *transport.Message) {
		if m.Producer == h.name {
			highest = max(highest, m.Sequence)
		}
	}
	if end.Last != nil {
		see(end.Last)
	}
	if highest == 0 {
		err = scan.Backward(ctx, h.transport, h.stream, floor, end.Next, firstRange, see, func() bool { return highest > 0 })
	}
	return highest, err
}

// lastStamp repeats stampBefore until no new stamp appears, since the last writes of
// a broken link may still be landing.
func (h *History) lastStamp(ctx context.Context, floor uint64, end transport.End) (highest uint64, err error) {
	for {
		found, err := h.stampBefore(ctx, floor, end)
		// Where the broker deduplicates, it covers those writes.
		if err != nil || found <= highest || h.tracker != nil {
			return max(highest, found), err
		}
		highest, floor = found, max(floor, end.Next)
		if end, err = h.transport.End(ctx, h.stream); err != nil {
			return 0, err
		}
	}
}

// Advance moves the record up, so that a later search stays short and the
// sequence outlives retention. Call it now and then. The function progress
// returns the highest sequence queued, and the highest confirmed.
func (h *History) Advance(ctx context.Context, progress func() (queued, confirmed uint64)) error {
	end, err := h.transport.End(ctx, h.stream)
	if err != nil {
		return err
	}
	// Asked after the end, so that whatever is queued later is stored past it.
	queued, confirmed := progress()
	if err := h.lock.Acquire(ctx); err != nil {
		return err
	}
	defer h.lock.Release()
	ready, next := h.proposed, h.recordAt(end, queued)
	switch {
	case confirmed >= queued:
		ready, h.proposed = &next, nil
	case ready == nil || confirmed >= ready.Sequence:
		h.proposed = &next
	default:
		return nil
	}
	if ready == nil || *ready == h.current || h.current.Closed {
		return nil
	}
	return h.moveTo(ctx, *ready, end)
}

// Finish records that the producer stopped with everything confirmed, up to
// sequence. The next run then has nothing to search.
func (h *History) Finish(ctx context.Context, sequence uint64) error {
	if h.cell == nil {
		return nil
	}
	if err := h.lock.Acquire(ctx); err != nil {
		return err
	}
	defer h.lock.Release()
	last := h.current
	last.Closed = true
	if sequence == last.Sequence {
		return h.adopt(ctx, last)
	}
	end, err := h.transport.End(ctx, h.stream)
	if err != nil {
		return err
	}
	last = h.recordAt(end, sequence)
	last.Closed = true
	return h.moveTo(ctx, last, end)
}

// moveTo adopts a record, unless its sequence was stored in an earlier stream of
// this name. A producer can outlive its stream, and such a record would make the
// next run skip messages.
func (h *History) moveTo(ctx context.Context, r record, end transport.End) error {
	known, err := h.validated(ctx, h.current)
	if err != nil {
		return err
	}
	if known != h.current {
		h.current, h.proposed, h.orphaned = known, nil, true
		return nil
	}
	if known.Next == 0 && r.Sequence > 0 { // there is no mark to go by
		if found, err := h.holdsOurs(ctx, end); err != nil || !found || r.Next == 0 {
			return err
		}
	}
	return h.adopt(ctx, r)
}

// holdsOurs looks for a stamp. Retention is an excuse for finding none.
func (h *History) holdsOurs(ctx context.Context, end transport.End) (bool, error) {
	stamped, err := h.lastStamp(ctx, 0, end)
	if err != nil || stamped > 0 || h.orphaned {
		return stamped > 0, err
	}
	oldest, _, err := h.transport.Resolve(ctx, h.stream, transport.Position{Kind: transport.AtFirst})
	return oldest > 0, err
}

// Close frees the link to the record.
func (h *History) Close() {
	if h.cell != nil {
		h.cell.Close()
	}
}

func (h *History) recordAt(end transport.End, sequence uint64) record {
	mark := scan.AtEnd(end)
	return record{Sequence: sequence, Next: mark.Next, Fingerprint: mark.Fingerprint, Tracked: h.tracker != nil}
}

func (h *History) adopt(ctx context.Context, r record) error {
	if h.cell != nil {
		if err := h.cell.Store(ctx, r); err != nil {
			return err
		}
	}
	h.current = r
	return nil
}
