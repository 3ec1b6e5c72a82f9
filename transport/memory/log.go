package memory

import (
	"fmt"
	"sort"
	"time"

	"github.com/runnel/runnel/transport"
)

const chunkHeaderBytes = 48

// chunk is one stored batch. It is never empty, and never changes.
type chunk struct {
	messages []transport.Message
	storedAt time.Time
}

func (c chunk) first() uint64 { return c.messages[0].Offset }
func (c chunk) end() uint64   { return c.first() + uint64(len(c.messages)) }

// segment is a run of chunks that retention removes together.
type segment struct {
	chunks int
	bytes  int64
}

// chunkLog holds the retained chunks of a stream, in order of offset and time.
type chunkLog struct {
	limits   limits
	chunks   []chunk
	segments []segment
	bytes    int64
	next     uint64
	// removed has, for each filter value, the offset after its last removed message.
	removed map[string]uint64
}

func (l *chunkLog) append(messages []transport.Message) {
	size := int64(chunkHeaderBytes)
	for i := range messages {
		messages[i].Offset = l.next
		l.next++
		size += int64(storedSize(&messages[i]))
	}
	now := l.now()
	opensSegment := len(l.segments) == 0 || l.limits.full(l.segments[len(l.segments)-1])
	if opensSegment {
		l.segments = append(l.segments, segment{})
	}
	newest := &l.segments[len(l.segments)-1]
	newest.chunks++
	newest.bytes += size
	l.bytes += size
	l.chunks = append(l.chunks, chunk{messages: messages, storedAt: now})
	if opensSegment {
		l.applyRetention(now)
	}
}

// now is the wall clock, kept from running backwards so that seek can bisect.
func (l *chunkLog) now() time.Time {
	now := time.Now().Round(0)
	if n := len(l.chunks); n > 0 && now.Before(l.chunks[n-1].storedAt) {
		return l.chunks[n-1].storedAt
	}
	return now
}

func (l *chunkLog) applyRetention(now time.Time) {
	for len(l.segments) > 1 {
		oldest := l.segments[0]
		if !l.limits.exceeded(l.bytes, now.Sub(l.chunks[oldest.chunks-1].storedAt)) {
			return
		}
		l.noteRemoved(l.chunks[:oldest.chunks])
		clear(l.chunks[:oldest.chunks])
		l.chunks = l.chunks[oldest.chunks:]
		l.segments = l.segments[1:]
		l.bytes -= oldest.bytes
	}
}

func (l *chunkLog) noteRemoved(chunks []chunk) {
	if l.removed == nil {
		l.removed = map[string]uint64{}
	}
	for _, c := range chunks {
		for i := range c.messages {
			l.removed[c.messages[i].Filter] = c.messages[i].Offset + 1
		}
	}
}

func (l *chunkLog) oldest() uint64 { return l.startOf(0) }

// seek returns the first offset that a subscription gets: the start of a chunk,
// or l.next.
func (l *chunkLog) seek(at transport.Position) (uint64, error) {
	switch at.Kind {
	case transport.AtNext:
		return l.next, nil
	case transport.AtFirst:
		return l.oldest(), nil
	case transport.AtLast:
		return l.startOf(max(len(l.chunks)-1, 0)), nil
	case transport.AtOffset:
		return l.startOf(l.indexOf(at.Offset)), nil
	case transport.AtTime:
		return l.startOf(sort.Search(len(l.chunks), func(i int) bool { return !l.chunks[i].storedAt.Before(at.Time) })), nil
	}
	return 0, fmt.Errorf("%w: unknown kind of position %d", transport.ErrInvalidConfig, at.Kind)
}

// from returns the chunk that holds offset and all later ones. The slice is
// valid until the next append.
func (l *chunkLog) from(offset uint64) []chunk { return l.chunks[l.indexOf(offset):] }

func (l *chunkLog) indexOf(offset uint64) int {
	return sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].end() > offset })
}

func (l *chunkLog) startOf(index int) uint64 {
	if index == len(l.chunks) {
		return l.next
	}
	return l.chunks[index].first()
}
