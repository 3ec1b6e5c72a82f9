package dedup

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"

	"github.com/runnel/runnel/transport"
)

const (
	// maxSources bounds a Filter's memory, since each producer with Deduplicate makes up
	// a new name.
	maxSources = 100_000
	// trimEvery is how many messages pass between two halvings of the histories. It is
	// more than a reader with Concurrency lets overtake one, unless BufferBytes is raised.
	trimEvery = 1 << 16
)

// Filter drops a message whose Sequence is not above that of an earlier one from its
// Producer in the same stream or partition. Earlier goes by Offset and Index, so a reader
// with Concurrency loses nothing. A message without a Producer or a Sequence always
// passes. The zero value is ready to use, and it is safe for concurrent use.
//
// A Filter knows only what it has seen. Use a new one after a rewind, and expect a
// repeat to pass if its first copy lies before the reader's start. It remembers at
// least the 100,000 pairs of producer and partition that it saw last.
type Filter struct {
	mu sync.Mutex
	// When recent is full it replaces older.
	recent, older map[source]history
	untrimmed     int
}

// source has the partition, because a producer's sequences rise in each, and
// partitions are read side by side.
type source struct{ stream, producer string }

type sighting struct {
	offset   uint64
	index    int
	sequence uint64
}

// history is the latest messages of a source that passed. Their places and their
// sequences both rise.
type history []sighting

// Repeat reports whether m repeats an earlier message, and otherwise remembers it.
// It suits a Messages loop. In a handler use Wrap, since a retry would look like a
// repeat.
func (f *Filter) Repeat(m *transport.Message) bool {
	if !stamped(m) {
		return false
	}
	return f.check(source{m.Stream, m.Producer}, sighting{m.Offset, m.Index, m.Sequence}, true)
}

// Wrap returns a handler for streams.Reader.Run that skips repeats. It remembers a
// message only once handler has returned nil for it, so retries get through.
func (f *Filter) Wrap(handler func(context.Context, *transport.Message) error) func(context.Context, *transport.Message) error {
	return func(ctx context.Context, m *transport.Message) error {
		if !stamped(m) {
			return handler(ctx, m)
		}
		from, s := source{m.Stream, m.Producer}, sighting{m.Offset, m.Index, m.Sequence}
		if f.check(from, s, false) {
			return nil
		}
		err := handler(ctx, m)
		if err == nil {
			f.check(from, s, true)
		}
		return err
	}
}

func stamped(m *transport.Message) bool { return m.Producer != "" && m.Sequence != 0 }

// check reports whether a message is a repeat. If not, it can remember it.
func (f *Filter) check(from source, s sighting, remember bool) (repeat bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h, isRecent := f.recent[from]
	if !isRecent {
		h = f.older[from]
		delete(f.older, from)
		if f.recent == nil || len(f.recent) == maxSources {
			f.recent, f.older = map[source]history{}, f.recent
		}
	}
	at := h.after(s)
	repeat = at > 0 && h[at-1].sequence >= s.sequence
	if remember && !repeat {
		end := at
		for end < len(h) && h[end].sequence <= s.sequence { // repeats that overtook it
			end++
		}
		h = slices.Replace(h, at, end, s)
		f.untrimmed++
	}
	f.recent[from] = h
	if f.untrimmed == trimEvery {
		f.trim()
	}
	return repeat
}

// after returns the index of the first message that lies after s.
func (h history) after(s sighting) int {
	later := func(i int) bool {
		return cmp.Or(cmp.Compare(h[i].offset, s.offset), cmp.Compare(h[i].index, s.index)) > 0
	}
	if len(h) == 0 || !later(len(h)-1) {
		return len(h)
	}
	return sort.Search(len(h), later)
}

// trim drops the older half of each history.
func (f *Filter) trim() {
	f.untrimmed = 0
	for _, histories := range [...]map[source]history{f.recent, f.older} {
		for from, h := range histories {
			if len(h) > 1 {
				histories[from] = slices.Clone(h[len(h)/2:])
			}
		}
	}
}
