package streams

import (
	"cmp"
	"fmt"
	"time"
)

// ProducerConfig tunes a producer. The zero value delivers at least once.
type ProducerConfig struct {
	// Name makes the producer's messages be stored once, across reconnects and
	// restarts. The caller gives each a Sequence that rises from 1, and one that
	// the name has already stored is skipped. Only one producer may use a name at
	// a time, so set Exclusive too. In a super stream each message also needs a Key.
	// Over AMQP to a cluster, a message can still be stored twice.
	Name string
	// Exclusive makes NewProducer wait while another producer holds the Name, and
	// stops this one with ErrNameTaken if it loses the name, as it can while it is
	// paused or cut off. Over AMQP that is always so. Natively a second producer is
	// otherwise admitted with a warning, and the broker confirms and discards
	// whichever sequences are behind. A Name with Bundle, Pack or Compression is
	// always exclusive.
	Exclusive bool
	// Deduplicate is Name for reconnects alone. The producer makes up a name, which
	// readers see as Message.Producer, and numbers the messages itself, so they must
	// have no Sequence. It takes one of the 255 places in which the broker
	// remembers a stream's writers or, over AMQP, a lock queue for each partition.
	Deduplicate bool

	// Route is how a Key picks the partition of a super stream: by hash, which is
	// the default, or by binding key.
	Route Route

	// Bundle stores many messages as one, which is the fastest way on either
	// protocol. Runnel's readers open bundles by themselves, but other libraries
	// see the bundle. Bundles grow with the load, and a lone message is stored as it
	// is. Only neighbours with the same Filter share one.
	Bundle bool
	// Pack puts many messages in one log entry, which is several times faster
	// for small ones, and readable by every client. It is a hint: AMQP ignores it,
	// as do messages with a Filter, and so does Bundle.
	Pack bool
	// Compression with Bundle compresses each bundle, on either protocol. Without
	// Bundle it packs messages and compresses each entry. AMQP cannot write those,
	// and for readers over AMQP the broker skips them without a word. Messages with
	// a Filter are then not compressed.
	Compression Compression
	// Split allows bodies of up to MaxSplitBodyBytes, by storing those over
	// MaxBodyBytes in parts. Runnel's readers put them together again.
	Split bool

	// BufferBytes is how much may be unconfirmed before Send blocks, 4 MiB by
	// default. One call of Send or Publish may take it past that.
	BufferBytes int

	// OnResult, if set, learns the fate of every queued message, a batch at a
	// time. Calls for one partition come in order, and before Flush returns. It
	// must not wait for the producer.
	OnResult func(Result)
}

func (c ProducerConfig) withDefaults() (ProducerConfig, error) {
	c.BufferBytes = cmp.Or(c.BufferBytes, 4<<20)
	switch {
	case c.BufferBytes < 0:
		return c, invalidConfig("BufferBytes must not be negative")
	case c.Compression > Zstd:
		return c, invalidConfig("unknown %v", c.Compression)
	case c.Name == "" && c.Exclusive:
		return c, invalidConfig("Exclusive needs a Name")
	case c.Name == "":
		return c, nil
	}
	// The broker deduplicates a group of messages as one. So a successor, whose groups
	// differ, must be sure that none of ours can still land.
	c.Exclusive = c.Exclusive || c.Bundle || c.Pack || c.Compression != NoCompression
	return c, checkName("a producer's Name", c.Name)
}

// Result is the fate of the next messages that a producer queued for a stream.
type Result struct {
	// Stream is the partition, in a super stream.
	Stream   string
	Messages int
	// Sequence is that of the last of them, if the producer has a name.
	Sequence uint64
	// Latency runs from the first write to the confirm.
	Latency time.Duration
	// Err is nil if they are confirmed, and otherwise a *ProducerError.
	Err error
}

// ProducerError is why a wait for confirms failed, and what has become of all the
// producer's messages so far. In each partition the confirmed ones come first,
// then the unknown, then the unsent.
type ProducerError struct {
	Stream string
	// Stopped is set if the producer has stopped for good. Otherwise only the
	// caller's context ended, and the messages are still on their way.
	Stopped bool
	// Unknown messages were written but not confirmed, and may be stored.
	Confirmed, Unknown, Unsent uint64
	Err                        error
}

func (e *ProducerError) Error() string {
	return fmt.Sprintf("publish to %q: %v (%d confirmed, %d unknown, %d unsent)", e.Stream, e.Err, e.Confirmed, e.Unknown, e.Unsent)
}

// Unwrap returns the cause.
func (e *ProducerError) Unwrap() error { return e.Err }

// ProducerStats counts a producer's messages so far.
type ProducerStats struct {
	// Confirmed messages are stored, and Pending ones are queued or on their way.
	Confirmed, Pending uint64
	// Skipped messages had a Sequence that the producer's name had stored before.
	Skipped    uint64
	Reconnects uint64
}
