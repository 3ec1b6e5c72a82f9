package native

import (
	"fmt"
	"sync"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// backlog holds a subscription's chunks between the connection's goroutine and
// the reader's, and decides how much credit the broker gets.
//
// Credit counts chunks, whose size is not known in advance, so the window
// follows the size of recent ones. It opens by steps, because a burst tends to
// begin with small chunks. If they still grow past the limit, the surplus is
// discarded and fetched again later: that bounds memory without stalling the
// connection.
type backlog struct {
	maxChunks int
	maxBytes  int
	arrived   wake.Signal
	gaps      *gapFinder // nil without an observer

	mu         sync.Mutex
	chunks     []heldChunk
	head       int // the first of chunks that is not yet taken
	bytes      int
	records    uint64
	credit     int    // granted, and not yet used
	typical    int    // the size of the largest recent chunk
	seen       int    // chunks so far, up to maxChunks
	end        uint64 // the offset after the last chunk kept
	started    bool   // a chunk has come, so the broker knows the subscription
	overflowed bool
	refetching bool
	recycling  bool
	spare      [][]byte
	spareBytes int
	err        error
}

type heldChunk struct {
	wire.Chunk
	buffer []byte
}

// receive reads the rest of a Deliver frame. It returns only errors of the
// connection.
func (b *backlog) receive(frames *wire.Reader) error {
	buffer, wanted := b.reserve(frames.Len())
	if !wanted {
		return nil
	}
	buffer, err := frames.Rest(buffer)
	if err != nil {
		return err
	}
	chunk, err := wire.ParseChunk(buffer)
	if err != nil {
		b.fail(fmt.Errorf("%w: %w", transport.ErrUnreadable, err))
		return nil
	}
	if b.gaps != nil {
		b.gaps.pass(chunk)
	}
	b.mu.Lock()
	defer b.arrived.Notify()
	defer b.mu.Unlock()
	b.credit--
	b.end, b.started = chunk.End()+uint64(chunk.Tracking), true
	if b.gaps != nil && chunk.Count == 0 {
		return nil
	}
	if b.head > len(b.chunks)/2 {
		b.chunks, b.head = b.chunks[:copy(b.chunks, b.chunks[b.head:])], 0
		clear(b.chunks[len(b.chunks):cap(b.chunks)])
	}
	b.chunks = append(b.chunks, heldChunk{chunk, buffer})
	b.bytes += len(buffer)
	b.records += uint64(chunk.Count)
	return nil
}

// reserve decides whether to keep a chunk, and finds a used buffer for it.
func (b *backlog) reserve(size int) (buffer []byte, wanted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.typical, b.seen = max(size, b.typical-b.typical/64), min(b.seen+1, b.maxChunks)
	if b.bytes >= b.maxBytes {
		b.overflowed = true
	}
	if b.overflowed || b.err != nil {
		return nil, false
	}
	for len(b.spare) > 0 && cap(buffer) < size {
		last := len(b.spare) - 1
		buffer, b.spare[last], b.spare = b.spare[last], nil, b.spare[:last]
		b.spareBytes -= cap(buffer)
	}
	if b.recycling && cap(buffer) < size && b.typical <= b.maxBytes {
		buffer = make([]byte, b.typical+b.typical/4) // so that it fits later chunks too
	}
	return buffer, true
}

// recycle takes back buffers that no message uses any more.
func (b *backlog) recycle(buffers [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.recycling = true
	for _, buffer := range buffers {
		if b.spareBytes < b.maxBytes {
			b.spare = append(b.spare, buffer)
			b.spareBytes += cap(buffer)
		}
	}
}

// take removes the oldest chunk.
func (b *backlog) take() (chunk heldChunk, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.head == len(b.chunks) {
		return chunk, false
	}
	chunk, b.chunks[b.head] = b.chunks[b.head], heldChunk{}
	b.head++
	b.bytes -= len(chunk.buffer)
	b.records -= uint64(chunk.Count)
	return chunk, true
}

// peek returns the oldest chunk, or else what broke the link.
func (b *backlog) peek() (chunk wire.Chunk, ok bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.head == len(b.chunks) {
		return chunk, false, b.err
	}
	return b.chunks[b.head].Chunk, true, nil
}

// demand is what the backlog holds, and what it wants from the broker.
type demand struct {
	records uint64
	credit  int
	// refetch asks, once, for a new subscription at the offset from.
	refetch bool
	from    uint64
	// starved is set if the broker had no credit left before this demand.
	starved bool
	// err is set once everything before it has been taken.
	err error
}

// nextDemand counts the credit that it asks for as granted.
func (b *backlog) nextDemand() demand {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := demand{records: b.records, starved: b.credit <= 0}
	held := len(b.chunks) - b.head
	switch {
	case b.err != nil:
		if held == 0 {
			d.err = b.err
		}
	case b.overflowed:
		d.refetch, d.from = held == 0 && !b.refetching, b.end
		b.refetching = b.refetching || d.refetch
	case b.started:
		window := min(max(b.maxBytes/4*3/b.typical, 2), 2*b.seen, b.maxChunks)
		if ahead := b.credit + held; ahead <= window*3/4 {
			d.credit = window - ahead
			b.credit += d.credit
		}
	}
	if d.records == 0 && held > 0 {
		d.records = 1 // chunks without messages must be taken too
	}
	return d
}

// restart accepts chunks again, from a subscription with one credit.
func (b *backlog) restart() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.started, b.overflowed, b.refetching, b.credit = false, false, false, 1
}

func (b *backlog) fail(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = cause
		b.arrived.Notify()
	}
}
