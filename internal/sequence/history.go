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
	"errors"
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
	// Compressed says that the producer writes compressed entries, which only the
	// stream protocol can read.
	Compressed bool `json:"compressed,omitempty"`
	// Erased stands for a record that retention removed. All of the stream must be searched.
	Erased bool `json:"erased,omitempty"`
}

const erasedRecord = `{"erased":true}`

// ErrSuperseded is a history whose record another producer of the name has written.
var ErrSuperseded = errors.New("another producer has used the name")

// History follows one producer name in one stream. It is safe for concurrent
// use, and does not retry.
//
// The record belongs to the History that opened it last. Any other has lost its
// place: its methods fail with ErrSuperseded, and it can only Raise the record.
type History struct {
	// Compressed is set, before any use, if the producer writes compressed entries.
	Compressed bool

	transport    transport.Transport
	tracker      transport.SequenceTracker // nil if the broker does not deduplicate
	stream, name string
	cell         *sidestream.Cell // nil if the name ends with the process

	lock      wake.Lock // is held across I/O, and is taken before the cell's
	current   record
	proposed  *record // becomes current when its sequence is confirmed
	recreated bool    // the stream was created again under this producer
	// hidden is the mark of an earlier run that wrote compressed entries, or 0.
	hidden uint64
	shared bool // the record is another producer's
}

// New returns the history of a name. A durable one outlives the process.
func New(t transport.Transport, stream, name string, durable bool) *History {
	h := &History{transport: t, stream: stream, name: name, lock: wake.NewLock()}
	h.tracker, _ = transport.Find[transport.SequenceTracker](t)
	if durable {
		h.cell = sidestream.For(t, "sequence", stream, name)
	}
	return h
}

// Open takes the record over, and returns the last sequence that earlier runs stored,
// or 0. It or Share must succeed before anything is sent.
//
// It calls checkLock between reading the record and replacing it, so that a producer
// that has lost the name's lock cannot take the record from its successor.
func (h *History) Open(ctx context.Context, checkLock func(context.Context) error) (uint64, error) {
	if err := h.lock.Acquire(ctx); err != nil {
		return 0, err
	}
	defer h.lock.Release()
	var (
		opened record
		err    error
	)
	if h.cell == nil {
		opened, err = h.find(ctx, nil, h.lastStamp)
	}
	for done := h.cell == nil; !done && err == nil; {
		err = h.cell.Update(ctx, func(held sidestream.Value) (_ any, err error) {
			if held.Erased {
				held.JSON = json.RawMessage(erasedRecord)
			}
			// A producer on the other protocol may still be sending, and the search would
			// not end before it stops. Taking the record over as it is tells it to.
			last, err := h.parse(held.JSON)
			done = err != nil || last.Closed || held.Ours || h.tracker != nil
			if !done {
				return held.JSON, checkLock(ctx)
			}
			opened, err = h.find(ctx, held.JSON, h.lastStamp)
			if err == nil {
				err = checkLock(ctx)
			}
			return opened, err
		})
	}
	if err == nil {
		h.current, h.proposed, h.shared = opened, nil, false
	}
	return opened.Sequence, err
}

// Share is Open for a producer that knows of another that is running, and for an
// observer. It writes nothing, and does not wait for the other to fall silent.
func (h *History) Share(ctx context.Context) (uint64, error) {
	if err := h.lock.Acquire(ctx); err != nil {
		return 0, err
	}
	defer h.lock.Release()
	value, err := h.cell.Peek(ctx)
	if errors.Is(err, sidestream.ErrErased) {
		value, err = json.RawMessage(erasedRecord), nil
	}
	if err == nil {
		h.current, err = h.find(ctx, value, h.stampBefore)
	}
	h.shared = true
	return h.current.Sequence, err
}

// find makes the record for now out of the last one, which may be nil.
func (h *History) find(ctx context.Context, value json.RawMessage, search func(context.Context, uint64, transport.End) (uint64, error)) (record, error) {
	last, err := h.parse(value)
	if h.cannotRead(last) && !last.Closed {
		return record{}, fmt.Errorf("%w: producer %q wrote compressed entries and has not closed, and the %s transport cannot see how far it got; "+
			"first open and close it over the stream protocol, with the same settings", errors.ErrUnsupported, h.name, h.transport.Name())
	}
	if err == nil {
		last, err = h.validated(ctx, last)
	}
	if err != nil {
		return record{}, err
	}
	if last.Compressed {
		h.hidden = last.Next
	}
	var end transport.End
	// A name that has stored nothing may be on an empty stream, whose end is slow to
	// find over AMQP. The first Advance makes up for that.
	if unused := last.Closed && last.Next == 0; unused && h.tracker == nil {
		err = h.checkReadable(ctx)
	} else {
		end, err = h.transport.End(ctx, h.stream)
	}
	if err != nil {
		return record{}, err
	}
	var remembered, stamped uint64
	if h.cell != nil {
		if remembered, err = h.brokerSequence(ctx); err != nil {
			return record{}, err
		}
	}
	// A producer that shared the name may have crashed before it could reopen the record.
	endsInOurs := value != nil && end.Last != nil && end.Last.Producer == h.name && end.Last.Sequence > last.Sequence
	if brokerKnows := last.Tracked && remembered > 0; (!last.Closed || endsInOurs) && !brokerKnows {
		stamped, err = search(ctx, last.Next, end)
	}
	if err == nil && last.Erased && max(remembered, stamped) == 0 {
		err = h.checkUntrimmed(ctx)
	}
	return h.recordAt(end, max(last.Sequence, remembered, stamped)).orMarkOf(last), err
}

// checkUntrimmed fails if retention may have removed the producer's messages, as it has
// removed the record.
func (h *History) checkUntrimmed(ctx context.Context) error {
	oldest, _, err := h.transport.Resolve(ctx, h.stream, transport.Position{Kind: transport.AtFirst})
	if err == nil && oldest > 0 {
		err = fmt.Errorf("%w of producer %q, and the stream has none of its messages left; "+
			"keep such policies off runnel.*, and delete the stream %q to start again from sequence 0",
			sidestream.ErrErased, h.name, sidename.For("sequence", h.stream, h.name))
	}
	return err
}

// cannotRead reports whether the messages of a record's producer are hidden from this
// transport.
func (h *History) cannotRead(r record) bool { return r.Compressed && h.tracker == nil }

// orMarkOf keeps an earlier mark if the stream shows no message, as when all are
// compressed. A sequence without a mark would be void.
func (r record) orMarkOf(earlier record) record {
	if r.Next == 0 {
		r.Next, r.Fingerprint = earlier.Next, earlier.Fingerprint
	}
	return r
}

// parse takes no record for a closed one, as nothing was ever stamped then.
func (h *History) parse(value json.RawMessage) (r record, err error) {
	if value == nil {
		return record{Closed: true}, nil
	}
	if err := json.Unmarshal(value, &r); err != nil {
		return r, fmt.Errorf("%w for producer %q: %w", sidestream.ErrBadRecord, h.name, err)
	}
	return r, nil
}

// validated voids a record that outlived its stream. Trusting it would make the
// producer skip messages that the new stream never had. This also waits for a
// stream that is silent after a restart, and would otherwise seem empty.
func (h *History) validated(ctx context.Context, r record) (record, error) {
	replaced, err := scan.Recreated(ctx, h.transport, h.stream, scan.Mark{Next: r.Next, Fingerprint: r.Fingerprint})
	if h.cannotRead(r) && errors.Is(err, scan.ErrUnserved) {
		err = nil // it never will be
	}
	if replaced || r.Next == 0 && r.Sequence > 0 {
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

// Advance moves the record up, so that a later search stays short and the
// sequence outlives retention. Call it now and then. The function progress
// returns the highest sequence queued, and the highest confirmed.
func (h *History) Advance(ctx context.Context, progress func() (queued, confirmed uint64)) error {
	if h.isCurrent(ctx, progress) {
		return nil
	}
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
	if h.shared {
		return ErrSuperseded
	}
	ready, next := h.proposed, h.recordAt(end, max(queued, h.current.Sequence))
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

// isCurrent reports whether neither the producer nor the stream has moved since the record.
func (h *History) isCurrent(ctx context.Context, progress func() (queued, confirmed uint64)) bool {
	queued, _ := progress()
	if h.lock.Acquire(ctx) != nil {
		return false
	}
	r, settled := h.current, h.proposed == nil && !h.shared
	h.lock.Release()
	return settled && r.Next > 0 && queued <= r.Sequence && scan.EndsBefore(ctx, h.transport, h.stream, r.Next)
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
	if h.shared {
		return ErrSuperseded
	}
	last := h.current
	last.Closed = true
	if sequence <= last.Sequence {
		// AMQP would wait in vain for the marked message, which this run has not moved past.
		last.Compressed = last.Compressed || last.Next == h.hidden && h.hidden > 0
		return h.write(ctx, last)
	}
	end, err := h.transport.End(ctx, h.stream)
	if err != nil {
		return err
	}
	last = h.recordAt(end, sequence)
	last.Closed = true
	return h.moveTo(ctx, last, end)
}

// moveTo writes a record, unless its sequence was stored in an earlier stream of
// this name. A producer can outlive its stream, and such a record would make the
// next run skip messages.
func (h *History) moveTo(ctx context.Context, r record, end transport.End) error {
	known, err := h.validated(ctx, h.current)
	if err != nil {
		return err
	}
	if known != h.current {
		h.current, h.proposed, h.recreated = known, nil, true
		return nil
	}
	if known.Next == 0 && r.Sequence > 0 { // there is no mark to go by
		if found, err := h.holdsOurs(ctx, end); err != nil || !found || r.Next == 0 {
			return err
		}
	}
	return h.write(ctx, r.orMarkOf(known))
}

// holdsOurs looks for a stamp. Retention is an excuse for finding none.
func (h *History) holdsOurs(ctx context.Context, end transport.End) (bool, error) {
	stamped, err := h.stampBefore(ctx, 0, end)
	if err != nil || stamped > 0 || h.recreated {
		return stamped > 0, err
	}
	oldest, _, err := h.transport.Resolve(ctx, h.stream, transport.Position{Kind: transport.AtFirst})
	return oldest > 0, err
}

// Close frees the links to the record.
func (h *History) Close() {
	if h.cell != nil {
		h.cell.Close()
	}
}

func (h *History) recordAt(end transport.End, sequence uint64) record {
	mark := scan.AtEnd(end)
	return record{Sequence: sequence, Next: mark.Next, Fingerprint: mark.Fingerprint, Tracked: h.tracker != nil, Compressed: h.Compressed}
}
