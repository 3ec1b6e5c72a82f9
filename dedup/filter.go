package dedup

import (
	"context"
	"sync"

	"github.com/runnel/runnel/transport"
)

// maxSources bounds a Filter's memory, since each producer with Deduplicate makes up
// a new name.
const maxSources = 100_000

// Filter drops a message whose Sequence is not above the last from its Producer in
// the same stream or partition. A message without a Producer or a Sequence always
// passes. The zero value is ready to use, and it is safe for concurrent use.
//
// A Filter knows only what it has seen. Use a new one after a rewind, and expect a
// repeat to pass if its first copy lies before the reader's start. It remembers at
// least the 100,000 pairs of producer and partition that it saw last.
type Filter struct {
	mu sync.Mutex
	// When recent is full it replaces older.
	recent, older map[source]uint64
}

// source has the partition, because a producer's sequences rise in each, and
// partitions are read side by side.
type source struct{ stream, producer string }

// Repeat reports whether m repeats an earlier message, and otherwise remembers it.
// It suits a Messages loop. In a handler use Wrap, since a retry would look like a
// repeat.
func (f *Filter) Repeat(m *transport.Message) bool {
	if !stamped(m) {
		return false
	}
	return m.Sequence <= f.raise(source{m.Stream, m.Producer}, m.Sequence)
}

// Wrap returns a handler for streams.Reader.Run that skips repeats. It remembers a
// message only once handler has returned nil for it, so retries get through.
func (f *Filter) Wrap(handler func(context.Context, *transport.Message) error) func(context.Context, *transport.Message) error {
	return func(ctx context.Context, m *transport.Message) error {
		if !stamped(m) {
			return handler(ctx, m)
		}
		from, sequence := source{m.Stream, m.Producer}, m.Sequence
		last := f.raise(from, 0)
		if sequence <= last {
			return nil
		}
		err := handler(ctx, m)
		if err == nil {
			f.raise(from, sequence)
		}
		return err
	}
}

func stamped(m *transport.Message) bool { return m.Producer != "" && m.Sequence != 0 }

// raise makes the last sequence of a source at least sequence, and returns what it was.
func (f *Filter) raise(from source, sequence uint64) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, isRecent := f.recent[from]
	if !isRecent {
		last = f.older[from]
		if f.recent == nil || len(f.recent) == maxSources {
			f.recent, f.older = map[source]uint64{}, f.recent
		}
	}
	f.recent[from] = max(last, sequence)
	return last
}
