// Package crash finds the message that kills a reader's process.
//
// A healthy reader stores only that it is running. One that finds this record at its
// start searches: it handles its first messages singly and the later ones in small
// groups, and saves its place before each. So one more crash leaves the guilty message
// among the first, and each crash after that counts against that message alone.
package crash

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

const (
	// groupSize is how many messages are handled singly, and how many in each group.
	groupSize = 64
	// A process that died once was most likely killed for another reason, so its search is
	// cut off. If it dies again before it has run well, the search goes all the way.
	firstSearch = 10 * time.Second
	runsWell    = time.Minute
	// leastCrashes makes sure that a message has crashed once with no other handler running.
	leastCrashes = 2
)

// Tracker keeps the count for one partition. It is safe for concurrent use. Start, Stop
// and Returned do nothing on a nil Tracker.
type Tracker struct {
	maxCrashes, searchRange int

	mu     sync.Mutex
	record offsets.Crashes // without the call under way
	// The handler is about to be called, or has begun, for the record's message alone.
	calling bool
	// The messages left to handle singly, and in all, before the search ends.
	singly, left int
	// The guilty message lies below this offset.
	before uint64
	// began is the time of the first message since Start, and ended that of the search's end.
	began, ended time.Time
	stopped      bool
}

// NewTracker returns a tracker that gives up on a message after maxCrashes, and looks for
// it among searchRange messages after the checkpoint.
func NewTracker(maxCrashes, searchRange int) *Tracker {
	return &Tracker{maxCrashes: max(maxCrashes, leastCrashes), searchRange: min(searchRange, math.MaxInt-groupSize)}
}

// Start begins from a stored checkpoint, or nil. It reports whether that begins a search.
func (t *Tracker) Start(stored *offsets.Checkpoint) (searches bool) {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if stored == nil {
		stored = new(offsets.Checkpoint)
	}
	t.start(stored.Crashes)
	return t.left > 0
}

func (t *Tracker) start(record offsets.Crashes) {
	t.record, t.calling, t.singly, t.left, t.before = record, false, 0, 0, math.MaxUint64
	t.began, t.ended, t.stopped = time.Time{}, time.Time{}, false
	if record != (offsets.Crashes{}) {
		t.singly, t.left = groupSize, groupSize+t.searchRange
	}
}

// SearchBefore ends the search at an offset, such as the stream's end after the crash.
func (t *Tracker) SearchBefore(end uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.before = end
}

// Died counts the call under way as a crash, in a process that lives on for now.
func (t *Tracker) Died() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calling {
		t.record.Calls++
	}
	t.start(t.record)
}

// Stop makes the record tell of a clean stop.
func (t *Tracker) Stop() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
}

// Record returns what to store.
func (t *Tracker) Record() offsets.Crashes {
	t.mu.Lock()
	defer t.mu.Unlock()
	record := t.record
	switch {
	case t.stopped && record.Calls == 0 && !t.began.IsZero():
		return offsets.Crashes{}
	case t.stopped:
	case t.calling:
		record.Calls++
	case !t.ended.IsZero() && time.Since(t.ended) > runsWell:
		record.Starts = 1
	}
	return record
}

// Plan says how to handle the next messages.
type Plan struct {
	// Crashes is not 0 if the first message must not be handled again.
	Crashes int
	// Limit is the most messages to handle.
	Limit int
	// Alone means that the message has crashed before, so no other handler may run beside it.
	Alone bool
	// Save means that the record must be stored first, after Begin.
	Save bool

	single, searches bool
}

// Plan plans for the pending messages, of which there are some. Reach is how many can be
// under way at once, which the search must cover too.
func (t *Tracker) Plan(pending []transport.Message, reach int) Plan {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := t.began.IsZero()
	if first {
		t.began = time.Now()
		t.record.Starts++
		if t.left > 0 {
			t.left += min(reach, math.MaxInt-t.left)
		}
	}
	m, record := &pending[0], &t.record
	order := cmp.Or(cmp.Compare(m.Offset, record.Offset), cmp.Compare(m.Index, record.Index))
	cutOff := record.Starts <= 2 && time.Since(t.began) > firstSearch
	switch {
	case order == 0 && record.Calls >= t.maxCrashes:
		t.left, record.Starts = t.singly, 1 // it is found
		return Plan{Crashes: record.Calls}
	case order == 0 && record.Calls > 0:
		return Plan{Limit: 1, Alone: true, Save: true, single: true}
	case t.left <= 0 || cutOff || m.Offset >= t.before:
		*record, t.left = offsets.Crashes{Starts: record.Starts}, 0
		if t.ended.IsZero() {
			t.ended = time.Now()
		}
		return Plan{Limit: math.MaxInt, Save: first}
	case order < 0: // it was handled before the crash, and not committed
		return Plan{Limit: 1, Save: first}
	}
	plan := Plan{Limit: min(groupSize, len(pending)), Save: true, searches: true}
	if t.singly > 0 {
		plan.Limit, plan.single = 1, true
	}
	record.Offset, record.Index, record.Calls = m.Offset, m.Index, 0
	return plan
}

// Passed notes how many of a plan's messages were handled.
func (t *Tracker) Passed(plan Plan, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if plan.searches {
		t.singly, t.left = t.singly-count, t.left-count
	}
}

// Settled notes that the failure policy has disposed of the guilty message.
func (t *Tracker) Settled() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.record.Calls = 0
}

// Begin notes that the handler is about to be called as planned.
func (t *Tracker) Begin(plan Plan) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calling = plan.single
}

// Cancel takes Begin back, as the handler was not called.
func (t *Tracker) Cancel() { t.Begin(Plan{}) }

// Returned notes that the handler has returned, with whatever result, which clears its
// message. It reports whether the stored record counts that call as a crash.
func (t *Tracker) Returned() (counted bool) {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calling {
		counted, t.calling, t.record.Calls = true, false, 0
	}
	return counted
}
