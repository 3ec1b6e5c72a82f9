package split

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/grow"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

// Abandoned is a message that was given up. Package streams documents the fields.
type Abandoned struct {
	Stream         string
	Offset         uint64
	Key            string
	Received, Size int
	Reason         string
}

// recentIDs remembers the latest messages, to know their late or resent parts for
// what they are.
type recentIDs []string

func (r *recentIDs) add(id string) {
	const kept = 256
	*r = append((*r)[max(len(*r)+1-kept, 0):], id)
}

// Limits say when an Assembler gives an incomplete message up.
type Limits struct {
	// MaxBytes caps Held, which counts the bytes of all assemblers that share it.
	MaxBytes int64
	Held     *atomic.Int64
	// Timeout is how long a message may wait for its next part.
	Timeout     time.Duration
	OnAbandoned func(Abandoned)
}

// Assembler joins the split messages of one partition. Parts come in order, mixed
// with other messages, and after a resend some come again. One goroutine uses it
// at a time.
type Assembler struct {
	Limits

	open               []*assembly // the one with the oldest latest part first
	completed, givenUp recentIDs
	spans              []scan.Span // of the messages completed since TakeSpans
	directory          directory
}

type assembly struct {
	partInfo // with the index of the part that is due
	stream   string
	key      string
	first    uint64
	body     []byte
	waited   time.Duration
	held     int64 // its share of Held
}

// Add reports whether m is now a whole message: a plain one, or the one that this
// part completes. Otherwise the assembler has kept what it needs of m.
func (a *Assembler) Add(m *transport.Message) (whole bool) {
	part, isPart := partOf(m)
	if !isPart {
		return true
	}
	at := a.find(part.id)
	if at < 0 {
		// A message that began before the reader did is left to Backfill.
		if part.index > 0 || slices.Contains(a.completed, part.id) {
			return false
		}
		at = a.begin(m, part)
	}
	open := a.open[at]
	switch {
	case part.index < open.index:
		open.waited = 0
		return false
	case part.index > open.index || len(open.body)+len(m.Body) > open.size:
		a.abandon(at, "a part is missing")
		return false
	}
	a.open = append(slices.Delete(a.open, at, at+1), open)
	a.extend(open, m.Body)
	if open.index < open.count {
		return false
	}
	at = len(a.open) - 1
	if len(open.body) != open.size || bodyChecksum(open.body) != open.checksum {
		a.abandon(at, "it fails its checksum")
		return false
	}
	a.remove(at)
	a.completed.add(part.id)
	a.spans = append(a.spans, scan.Span{First: open.first, Last: m.Offset})
	m.Body = open.body
	delete(m.Headers, partHeader)
	if len(m.Headers) == 0 {
		m.Headers = nil
	}
	return true
}

func (a *Assembler) find(id string) (at int) {
	return slices.IndexFunc(a.open, func(open *assembly) bool { return open.id == id })
}

// knows reports whether a message is under way, or was recently dealt with.
func (a *Assembler) knows(id string) bool {
	return a.find(id) >= 0 || slices.Contains(a.completed, id) || slices.Contains(a.givenUp, id)
}

func (a *Assembler) begin(m *transport.Message, part partInfo) (at int) {
	a.open = append(a.open, &assembly{partInfo: part, stream: m.Stream, key: m.Key, first: m.Offset})
	return len(a.open) - 1
}

// extend adds a part to the last open message, and makes room at the cost of this
// partition's stalest ones. It always admits one, so that no partition is starved by
// the others.
func (a *Assembler) extend(open *assembly, part []byte) {
	size := len(open.body) + len(part)
	more := int64(len(open.key)+grow.Capacity(size, open.size)) - open.held
	for len(a.open) > 1 && (more > 0 && a.Held.Load()+more > a.MaxBytes || len(a.open) > maxParts) {
		a.abandon(0, "incomplete messages passed ReaderConfig.AssemblyBytes")
	}
	a.Held.Add(more)
	open.body = append(grow.To(open.body, size, open.size), part...)
	open.held, open.index, open.waited = open.held+more, open.index+1, 0
}

// Idle counts time in which the reader was connected and had nothing to read.
// Time spent in handlers or outages says nothing about the producer.
func (a *Assembler) Idle(idle time.Duration) {
	for at, open := range slices.Backward(a.open) {
		open.waited += idle
		if open.waited >= a.Timeout {
			a.abandon(at, "no further part came within ReaderConfig.AbandonAfter")
		}
	}
}

func (a *Assembler) abandon(at int, reason string) {
	open := a.open[at]
	a.remove(at)
	a.giveUp(open.id, Abandoned{Stream: open.stream, Offset: open.first, Key: open.key, Received: len(open.body), Size: open.size, Reason: reason})
}

func (a *Assembler) giveUp(id string, report Abandoned) {
	a.givenUp.add(id)
	a.OnAbandoned(report)
}

// forget drops what has come of a message, without a report.
func (a *Assembler) forget(id string) {
	if at := a.find(id); at >= 0 {
		a.remove(at)
	}
}

func (a *Assembler) remove(at int) {
	a.Held.Add(-a.open[at].held)
	a.open = slices.Delete(a.open, at, at+1)
}

// Waiting reports whether any message is incomplete.
func (a *Assembler) Waiting() bool { return len(a.open) > 0 }

// TakeSpans returns where the messages lie that were completed since the last call.
func (a *Assembler) TakeSpans() []scan.Span {
	spans := a.spans
	a.spans = nil
	return spans
}

// Oldest returns the first offset of the incomplete messages, or else limit.
func (a *Assembler) Oldest(limit uint64) uint64 {
	for _, open := range a.open {
		limit = min(limit, open.first)
	}
	return limit
}

// Reset forgets everything, without a report.
func (a *Assembler) Reset() {
	for len(a.open) > 0 {
		a.remove(0)
	}
	a.completed, a.givenUp, a.spans, a.directory = nil, nil, nil, directory{}
}
