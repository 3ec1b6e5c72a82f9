package official

import (
	"bytes"
	"slices"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/transport"
)

// A batch is full at either of these, well within one frame.
const (
	batchBytes    = 128 << 10
	batchMessages = 4096
)

// kind is what one of the vendor's producers is set up for. A named one
// deduplicates every message, and one with filters corrupts a frame that has a
// message without.
type kind struct{ deduplicated, filtered bool }

// batch holds encoded messages of one kind.
type batch struct {
	named   bool
	kind    kind
	data    []byte
	entries []entry
}

type entry struct {
	start, end int // in data
	sequence   uint64
	filter     string
}

func (b *batch) Append(m transport.Message) bool {
	needs := kind{deduplicated: b.named && m.Sequence != 0, filtered: m.Filter != ""}
	if count := len(b.entries); count > 0 {
		repeated := needs.deduplicated && m.Sequence <= b.entries[count-1].sequence
		if needs != b.kind || repeated || count == batchMessages || len(b.data)+len(m.Body) > batchBytes {
			return false
		}
	}
	start := len(b.data)
	b.kind, b.data = needs, amqp10.Append(b.data, &m)
	b.entries = append(b.entries, entry{start, len(b.data), m.Sequence, m.Filter})
	return true
}

func (b *batch) Size() int {
	if len(b.entries) == 0 {
		return 0
	}
	return len(b.data) - b.entries[0].start
}

func (b *batch) DropThrough(sequence uint64) {
	if !b.kind.deduplicated {
		return
	}
	b.entries = slices.DeleteFunc(b.entries, func(e entry) bool { return e.sequence <= sequence })
	if len(b.entries) == 0 {
		b.Reset()
	}
}

func (b *batch) Reset() { b.data, b.entries = b.data[:0], b.entries[:0] }

// messages copies the batch, since an abandoned write goes on reading it.
func (b *batch) messages(f *pendingBatch) []message.StreamMessage {
	data := bytes.Clone(b.data)
	values := make([]outgoing, len(b.entries))
	messages := make([]message.StreamMessage, len(b.entries))
	for i, e := range b.entries {
		values[i] = outgoing{encoded: data[e.start:e.end], filter: e.filter, pendingBatch: f}
		if b.kind.deduplicated {
			values[i].id = int64(e.sequence)
		}
		messages[i] = &values[i]
	}
	return messages
}

// outgoing passes our encoding through the vendor's producer, which calls no
// other method of the interface.
type outgoing struct {
	message.StreamMessage
	encoded      []byte
	id           int64
	filter       string
	pendingBatch *pendingBatch
}

func (o *outgoing) MarshalBinary() ([]byte, error) { return o.encoded, nil }
func (o *outgoing) GetPublishingId() int64         { return o.id }      //nolint:revive // The vendor's name.
func (o *outgoing) HasPublishingId() bool          { return o.id != 0 } //nolint:revive // The vendor's name.
