package transport

import (
	"context"
	"fmt"
)

// PublisherConfig describes a link to one stream.
type PublisherConfig struct {
	Stream string
	// Name, if set, turns on the broker's deduplication on a SequenceTracker;
	// a message whose Sequence is 0 bypasses it, and keeps its place in the
	// order. Any other backend instead holds a lock on the name for as long as
	// the link can write, and OpenPublisher waits for that lock.
	Name string
	// Pack is a hint to store many messages in one log entry.
	Pack bool
	// Compression, if set, packs messages and compresses each entry.
	Compression Compression
	// Owner lets links with the same value share connections, which close with
	// the last of them. The empty owner is the transport itself, whose
	// connections stay open. Publishers never share one with subscriptions.
	Owner string
}

// Publisher is a link that stores batches in order. One goroutine may call Send
// while another calls Confirmed. After an error from either, the link is only
// good for Close.
type Publisher interface {
	// NewBatch returns an empty batch that any publisher with the same
	// configuration can send. It works at any time, even after Close.
	NewBatch() Batch
	// Send writes a batch that is not empty, and does not use it after
	// returning. It blocks while the broker applies back-pressure. After
	// ErrBrokerLimit, Confirmed still reports the earlier batches, or a broken link.
	Send(ctx context.Context, batch Batch) error
	// Confirmed blocks until more batches are wholly stored, and returns how
	// many since the last call, counted in the order sent. It returns what was
	// confirmed before it returns the error that broke the link.
	Confirmed(ctx context.Context) (batches int, err error)
	// Close releases the link without waiting for confirms, and makes blocked
	// calls return. It may be called more than once, and does not wait long.
	Close() error
}

// Locker is a SequenceTracker's named Publisher that can keep other publishers of
// the name waiting. Any other backend's has that lock from the start.
type Locker interface {
	// Lock waits until the link holds the lock on its name. It holds that for as long
	// as it can write, and nothing that an earlier holder sent is stored later. If
	// ctx ends, the link may stay in line. Another call then goes on waiting.
	Lock(ctx context.Context) error
}

// Pinger is a Publisher that can find out whether it still has its name's lock.
type Pinger interface {
	// Ping asks the broker whether the link still works, and otherwise returns the
	// error that broke it. It is not called beside Send.
	Ping(ctx context.Context) error
}

// Sizer is a Publisher whose broker may be set to take less than Runnel allows.
type Sizer interface {
	// Fit returns bytes if the broker takes a message of that size, with all its
	// fields, and otherwise the most that it takes. It may ask the broker, but stores
	// nothing. It is not called beside Send.
	Fit(ctx context.Context, bytes int) (int, error)
}

// Batch holds messages in the form that its backend sends. It outlives the
// link, so that it can be sent again. One goroutine uses it at a time.
type Batch interface {
	// Append copies a valid message in, or reports that it must start another
	// batch. An empty batch takes any message. Nothing is appended after Send
	// until Reset.
	Append(m Message) bool
	// Size is roughly the bytes held, and is positive unless the batch is
	// empty.
	Size() int
	// DropThrough removes the leading messages, up to the last whose Sequence
	// is between 1 and sequence. They are known to be stored, so this never
	// divides a packed entry. It is called only if the publisher has a Name.
	DropThrough(sequence uint64)
	// Reset empties the batch for reuse.
	Reset()
}

// Compression is a codec for packed entries. The values are those of the stream
// protocol.
type Compression uint8

// The codecs that RabbitMQ's stream clients share.
const (
	NoCompression Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String returns the codec's usual lower-case name.
func (c Compression) String() string {
	names := [...]string{"none", "gzip", "snappy", "lz4", "zstd"}
	if int(c) < len(names) {
		return names[c]
	}
	return fmt.Sprintf("compression(%d)", uint8(c))
}
