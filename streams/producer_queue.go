package streams

import (
	"slices"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
)

const (
	// batchesInFlight makes a writer that is ahead of the broker fill larger
	// batches, instead of writing more of them.
	batchesInFlight = 32
	// bundlesInFlight is the same for a bundle that has room left. Over AMQP a small
	// one costs the broker as much as a large one.
	bundlesInFlight = 2
	maxSpareEntries = 64
)

// entry is one batch and what the producer must know of it.
type entry struct {
	batch transport.Batch
	bytes int
	// A split message counts in the entry with its last part.
	messages int
	// touches is the highest sequence with any part in the batch, and completes
	// the highest with its last.
	touches, completes uint64
	written            time.Time // when it was first
	settled            bool
}

// batchQueue holds a writer's unconfirmed batches, in order. The producer's lock guards
// it.
type batchQueue struct {
	entries []*entry
	// open is the last entry, until it is taken for writing.
	open *entry
	// writing is the entry that the link is reading, which must not be reused yet.
	writing *entry
	// sent counts the entries written to the current link.
	sent, sentBytes int
	// Entries ever created, confirmed, and passed to the callbacks either way.
	created, settled, reported uint64
	// The highest sequence queued, and confirmed.
	queued, stored uint64
	chosen         bool // scratch for Publish
	// resends counts the links that broke since the last confirm.
	resends retry.Resends
}

// add copies a message, or a part of one, into the open batch.
func (w *writer) add(m *Message, complete bool) {
	e := w.open
	if e == nil || !e.batch.Append(*m) {
		e = w.newEntry()
		e.batch.Append(*m)
	}
	size := e.batch.Size()
	w.producer.buffered += size - e.bytes
	e.bytes, e.touches = size, w.queued
	if complete {
		e.messages++
		e.completes = w.queued
	}
}

func (w *writer) newEntry() *entry {
	p := w.producer
	if last := len(p.spare) - 1; last >= 0 {
		w.open, p.spare = p.spare[last], p.spare[:last]
	} else {
		w.open = &entry{batch: w.newBatch()}
	}
	w.entries = append(w.entries, w.open)
	w.created++
	w.work.Notify()
	return w.open
}

func (p *Producer) recycle(e *entry) {
	if len(p.spare) < maxSpareEntries && e.bytes < MaxBodyBytes/2 {
		e.batch.Reset()
		*e = entry{batch: e.batch}
		p.spare = append(p.spare, e)
	}
}

// take returns the next batch to write, if there is one and the broker is not
// too far behind. It counts the messages that were never written before.
func (w *writer) take() (batch transport.Batch, fresh int) {
	p := w.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.writing != nil && w.writing.settled {
		p.recycle(w.writing)
	}
	w.writing = nil
	if w.sent == len(w.entries) || w.sent >= batchesInFlight || w.sentBytes >= p.config.BufferBytes || p.failure != nil {
		return nil, 0
	}
	if w.sent > 0 && w.resends.Suspect() {
		return nil, 0
	}
	e := w.entries[w.sent]
	if e == w.open {
		if p.config.Bundle && w.sent >= bundlesInFlight {
			return nil, 0
		}
		w.open = nil
	}
	w.writing = e
	w.sent++
	w.sentBytes += e.bytes
	if e.written.IsZero() {
		e.written, fresh = time.Now(), e.messages
	}
	return e.batch, fresh
}

// settle takes the first n entries as stored.
func (w *writer) settle(n int) {
	p := w.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure != nil || n == 0 { // its counts are final
		return
	}
	var results []Result
	for _, e := range w.entries[:n] {
		if p.observed() && e.messages > 0 {
			results = append(results, w.result(e, nil))
		}
		p.buffered -= e.bytes
		p.stats.Pending -= uint64(e.messages)
		p.stats.Confirmed += uint64(e.messages)
		w.stored = max(w.stored, e.completes)
		if w.sent > 0 {
			w.sent--
			w.sentBytes -= e.bytes
		}
		e.settled = true
		if e != w.writing {
			p.recycle(e)
		}
	}
	w.entries = slices.Delete(w.entries, 0, n)
	w.settled += uint64(n)
	w.resends = retry.Resends{}
	if w.sent < len(w.entries) {
		w.work.Notify()
	}
	if len(results) > 0 {
		p.broadcast()
		p.mu.Unlock()
		p.report(results)
		p.mu.Lock()
	}
	w.reported = w.settled
	p.broadcast()
}

// rewind prepares to write every entry again. It returns the highest sequence
// that is confirmed, and the highest that may have reached the broker.
func (w *writer) rewind() (stored, written uint64) {
	w.producer.mu.Lock()
	defer w.producer.mu.Unlock()
	w.sent, w.sentBytes = 0, 0
	written = w.stored
	for _, e := range w.entries {
		if !e.written.IsZero() {
			written = max(written, e.touches)
		}
	}
	return w.stored, written
}

// settleThrough settles what was written before and is stored, up to a sequence.
func (w *writer) settleThrough(stored uint64) {
	w.producer.mu.Lock()
	whole := 0
	for _, e := range w.entries {
		if e.written.IsZero() {
			break
		}
		if e.touches > stored {
			e.batch.DropThrough(stored)
			break
		}
		whole++
	}
	w.producer.mu.Unlock()
	w.settle(whole)
}

// abandon reports the entries of a stopped producer as failed.
func (w *writer) abandon() {
	p := w.producer
	p.mu.Lock()
	var results []Result
	for _, e := range w.entries {
		if e.messages > 0 {
			results = append(results, w.result(e, p.failure))
		}
	}
	w.entries, w.open = nil, nil
	p.mu.Unlock()
	p.report(results)
	p.mu.Lock()
	defer p.mu.Unlock()
	w.reported = w.created
	p.broadcast()
}

func (w *writer) sequences() (queued, stored uint64) {
	w.producer.mu.Lock()
	defer w.producer.mu.Unlock()
	return w.queued, w.stored
}

func (w *writer) result(e *entry, err error) Result {
	r := Result{Stream: w.stream, Messages: e.messages, Sequence: e.completes, Err: err}
	if err == nil {
		r.Latency = time.Since(e.written)
	}
	return r
}

func (p *Producer) observed() bool { return p.config.OnResult != nil || p.client.hooks.Settled != nil }

func (p *Producer) report(results []Result) {
	for _, r := range results {
		if hook := p.client.hooks.Settled; hook != nil {
			hook(r)
		}
		if p.config.OnResult != nil {
			p.config.OnResult(r)
		}
	}
}
