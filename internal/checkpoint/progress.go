package checkpoint

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// Progress is how far a partition's messages are handled. The handling goroutine
// moves it with one atomic add for each message, and any goroutine can turn it
// into a checkpoint.
type Progress struct {
	// handled counts the pending messages that are done.
	handled atomic.Int64

	mu     sync.Mutex // is taken last: nothing is called while it is held
	active bool
	// places lie after each pending message. They are taken before the handler can
	// change it. The other two lie before the first of those, and after everything
	// fetched, filtered out or not.
	places        []Place
	before, after Place
	committed     Place // by the latest save or commit
	since         time.Time
	// finished is set when everything before Until is handled.
	finished bool
	// incomplete is the lowest offset that a split message may still need.
	incomplete uint64
	// The complete split messages and the bundles that no checkpoint has passed.
	spans   []scan.Span
	bundles []Bundle

	// dropped counts the places that were forgotten, so that a message keeps its number.
	dropped int
	// done marks the pending messages that were handled before an earlier one. It may be
	// shorter than places. Those that are no longer pending are in ahead.
	done  []bool
	ahead Ranges
	// startAhead is the part of ahead that was stored at the start. A commit adds nothing to it.
	startAhead Ranges
	// target is where a seek has moved the checkpoint, until reading starts there.
	target *offsets.Checkpoint
}

// Fetched is what a partition adds to its pending messages.
type Fetched struct {
	// Places lie after each message, and After is past those filtered out too.
	Places []Place
	After  Place
	// Incomplete is the lowest offset that a split message may still need.
	Incomplete uint64
	// Spans and Bundles are kept until a save passes them.
	Spans   []scan.Span
	Bundles []Bundle
}

// Reset starts again at a checkpoint, with nothing pending.
func (p *Progress) Reset(start offsets.Checkpoint, finished bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	place := PlaceOf(start)
	p.places, p.before, p.after, p.committed = p.places[:0], place, place, place
	p.since, p.finished, p.incomplete, p.spans, p.bundles = start.Since, finished, start.Next, nil, nil
	p.done, p.ahead = nil, decodeRanges(place.id(), start.Ahead)
	p.startAhead = p.ahead
	p.handled.Store(0)
	if p.target != nil && *p.target == start {
		p.target = nil
	}
}

// SetTarget makes a checkpoint stand for the progress until Reset starts there. With nil
// it takes that back.
func (p *Progress) SetTarget(target *offsets.Checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Target returns what SetTarget has set, or nil.
func (p *Progress) Target() *offsets.Checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.target
}

// Handled returns how many of the pending messages are done.
func (p *Progress) Handled() int { return int(p.handled.Load()) }

// Advance marks the next n pending messages as done.
func (p *Progress) Advance(n int) { p.handled.Add(int64(n)) }

// SetActive says whether the partition is this reader's, and so may be saved.
func (p *Progress) SetActive(active bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active = active
}

// Finish notes that everything before the reader's end is handled.
func (p *Progress) Finish() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = true
}

// Extend forgets the handled messages, and adds newly fetched ones.
func (p *Progress) Extend(f Fetched) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forgetHandled()
	p.places = append(p.places, f.Places...)
	p.spans, p.bundles = append(p.spans, f.Spans...), append(p.bundles, f.Bundles...)
	p.after, p.incomplete = later(p.after, f.After), f.Incomplete
}

// forgetHandled needs the lock held.
func (p *Progress) forgetHandled() {
	p.before = p.reached()
	handled := int(p.handled.Swap(0))
	if handled == len(p.places) {
		p.places = p.places[:0]
	} else {
		p.places = p.places[handled:]
	}
	p.dropped, p.done = p.dropped+handled, p.done[min(handled, len(p.done)):]
	p.ahead = p.ahead.from(p.before.id())
}

// reached returns the place before the first unhandled message. The lock is held.
func (p *Progress) reached() Place {
	place := p.before
	if handled := int(p.handled.Load()); handled == len(p.places) {
		place = p.after
	} else if handled > 0 {
		place = p.places[handled-1]
	}
	return later(place, p.committed)
}

// SkipCommitted counts the messages that were committed by hand as handled. Only
// the handling goroutine calls it.
func (p *Progress) SkipCommitted() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := int(p.handled.Load()); i < len(p.places) && !p.committed.before(p.places[i]); i++ {
		p.handled.Add(1)
	}
}

// placeAfter finds the place after a message that has been delivered.
func (p *Progress) placeAfter(offset uint64, index int) (Place, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	place := Place{Mark: scan.Mark{Next: offset + 1, Fingerprint: scan.AnyMessage}}
	b, bundled := slices.BinarySearchFunc(p.bundles, place.Next, func(b Bundle, next uint64) int { return cmp.Compare(b.Next, next) })
	i, pending := slices.BinarySearchFunc(p.places, place.Next, func(p Place, next uint64) int { return cmp.Compare(p.Next, next) })
	switch {
	case bundled:
		place = p.bundles[b].After(index)
	case pending && p.places[i].Index == 0:
		place = p.places[i]
	case p.before.Next == place.Next && (p.before.Index == 0 || index < p.before.Index):
		place = p.before
	}
	if p.after.before(place) || bundled && (index < 0 || index >= p.bundles[b].Count) {
		return place, fmt.Errorf("%w: this reader has not delivered offset %d", transport.ErrInvalidConfig, offset)
	}
	return place, nil
}

// checkpoint returns the checkpoint at a place or, if that is later, at the last
// commit. With handled, it also covers all that is handled.
func (p *Progress) checkpoint(place Place, handled bool) offsets.Checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.target != nil {
		return *p.target
	}
	place = later(p.committed, place)
	ahead := p.startAhead
	if handled {
		place, ahead = later(place, p.reached()), p.allAhead()
	}
	checkpoint, position := place.Checkpoint(), place.Position()
	checkpoint.Next = min(position, p.incomplete)
	for _, s := range p.spans {
		if s.Last >= position {
			checkpoint.Next = min(checkpoint.Next, s.First)
		}
	}
	if checkpoint.Next < position {
		checkpoint.Passed = position
	}
	if place.Next == 0 {
		checkpoint.Since = p.since
	}
	checkpoint.Ahead = ahead.from(place.id()).encode(place.id())
	return checkpoint
}

// saved notes that no checkpoint will lie before this one.
func (p *Progress) saved(checkpoint offsets.Checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.committed = later(p.committed, PlaceOf(checkpoint))
	position := p.committed.Position()
	p.spans = slices.DeleteFunc(p.spans, func(s scan.Span) bool { return s.Last < position })
	p.bundles = slices.DeleteFunc(p.bundles, func(b Bundle) bool { return b.Next <= position })
}

// State is a snapshot of a Progress.
type State struct {
	Active, Finished bool
	// Everything below Position is done, and everything below Fetched has come.
	Position, Fetched uint64
	InFlight          int
}

// State may be called at any time.
func (p *Progress) State() State {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.target != nil {
		position := PlaceOf(*p.target).Position()
		return State{Active: p.active, Position: position, Fetched: position}
	}
	return State{p.active, p.finished, p.reached().Position(), p.after.Next, len(p.places) - int(p.handled.Load())}
}
