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
	// marks lie after each pending message, and no two share an offset.
	// They are taken before the handler
	// can change it. The other two lie before the first of those, and after
	// everything fetched, filtered out or not.
	marks         []scan.Mark
	before, after scan.Mark
	committed     scan.Mark // by the latest save or commit
	since         time.Time
	// finished is set when everything before Until is handled.
	finished bool
	// incomplete is the lowest offset that a split message may still need, and
	// spans are the complete ones that no checkpoint has passed.
	incomplete uint64
	spans      []scan.Span
}

// Mark returns the place after the last message that a checkpoint has passed.
func Mark(c offsets.Checkpoint) scan.Mark {
	return scan.Mark{Next: max(c.Next, c.Passed), Fingerprint: c.Fingerprint}
}

func later(a, b scan.Mark) scan.Mark {
	if b.Next > a.Next {
		return b
	}
	return a
}

// Reset starts again at a checkpoint, with nothing pending.
func (p *Progress) Reset(start offsets.Checkpoint, finished bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	mark := Mark(start)
	p.marks, p.before, p.after, p.committed = p.marks[:0], mark, mark, mark
	p.since, p.finished, p.incomplete, p.spans = start.Since, finished, start.Next, nil
	p.handled.Store(0)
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
func (p *Progress) Extend(marks []scan.Mark, after scan.Mark, incomplete uint64, spans []scan.Span) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = p.reached()
	p.marks = slices.Delete(p.marks, 0, int(p.handled.Swap(0)))
	p.marks, p.spans = append(p.marks, marks...), append(p.spans, spans...)
	p.after, p.incomplete = later(p.after, after), incomplete
}

// reached returns the place before the first unhandled message. The lock is held.
func (p *Progress) reached() scan.Mark {
	mark := p.before
	if handled := int(p.handled.Load()); handled == len(p.marks) {
		mark = p.after
	} else if handled > 0 {
		mark = p.marks[handled-1]
	}
	return later(mark, p.committed)
}

// SkipCommitted counts the messages that were committed by hand as handled. Only
// the handling goroutine calls it.
func (p *Progress) SkipCommitted() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := int(p.handled.Load()); i < len(p.marks) && p.marks[i].Next <= p.committed.Next; i++ {
		p.handled.Add(1)
	}
}

// markAfter finds the place after a message that has been delivered.
func (p *Progress) markAfter(offset uint64) (scan.Mark, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i, found := slices.BinarySearchFunc(p.marks, offset+1, func(m scan.Mark, next uint64) int { return cmp.Compare(m.Next, next) })
	switch {
	case found:
		return p.marks[i], nil
	case p.before.Next == offset+1:
		return p.before, nil
	case offset < p.after.Next:
		return scan.Mark{Next: offset + 1, Fingerprint: scan.AnyMessage}, nil
	}
	return scan.Mark{}, fmt.Errorf("%w: this reader has not delivered offset %d", transport.ErrInvalidConfig, offset)
}

// checkpoint returns the checkpoint at a mark or, if that is later, at the last
// commit. With handled, it also covers all that is handled.
func (p *Progress) checkpoint(mark scan.Mark, handled bool) offsets.Checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	mark = later(p.committed, mark)
	if handled {
		mark = later(mark, p.reached())
	}
	checkpoint := offsets.Checkpoint{Next: min(mark.Next, p.incomplete), Fingerprint: mark.Fingerprint}
	for _, s := range p.spans {
		if s.Last >= mark.Next {
			checkpoint.Next = min(checkpoint.Next, s.First)
		}
	}
	if checkpoint.Next < mark.Next {
		checkpoint.Passed = mark.Next
	}
	if mark.Next == 0 {
		checkpoint.Since = p.since
	}
	return checkpoint
}

// saved notes that no checkpoint will lie before this one.
func (p *Progress) saved(checkpoint offsets.Checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.committed = later(p.committed, Mark(checkpoint))
	p.spans = slices.DeleteFunc(p.spans, func(s scan.Span) bool { return s.Last < p.committed.Next })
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
	return State{p.active, p.finished, p.reached().Next, p.after.Next, len(p.marks) - int(p.handled.Load())}
}
