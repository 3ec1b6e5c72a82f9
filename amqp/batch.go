package amqp

import (
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

const (
	batchMessages = 32
	// batchBytes keeps several large messages in each batch, and so in flight.
	batchBytes = 448 << 10
	// messageOverhead is about what the library's structs take for one message.
	messageOverhead = 256
)

type batch struct {
	room    int // for a message's properties, or 0
	entries []entry
	bodies  []byte
	size    int
}

type entry struct {
	publishing amqp091.Publishing
	sequence   uint64
}

func (b *batch) Append(m transport.Message) bool {
	if len(b.entries) == batchMessages || len(b.entries) > 0 && b.size+len(m.Body) > batchBytes {
		return false
	}
	publishing := toPublishing(&m)
	if b.room > 0 && len(b.entries) > 0 && propertyBytes(&publishing) > b.room {
		return false // it will be refused, and must not take the earlier ones with it
	}
	b.bodies = append(b.bodies, m.Body...)
	publishing.Body = b.bodies[len(b.bodies)-len(m.Body):]
	b.entries = append(b.entries, entry{publishing, m.Sequence})
	b.size += memorySize(&m)
	return true
}

// memorySize estimates the memory that a message holds.
func memorySize(m *transport.Message) int {
	size := messageOverhead + len(m.Body)
	for key, value := range m.Headers {
		size += portable.Overhead + portable.Size(key, value)
	}
	return size
}

func (b *batch) Size() int { return b.size }

func (b *batch) DropThrough(sequence uint64) {
	for i, e := range slices.Backward(b.entries) {
		if e.sequence != 0 && e.sequence <= sequence {
			b.entries = slices.Delete(b.entries, 0, i+1)
			break
		}
	}
	if len(b.entries) == 0 {
		b.Reset()
	}
}

func (b *batch) Reset() {
	clear(b.entries)
	b.entries, b.bodies, b.size = b.entries[:0], b.bodies[:0], 0
}
