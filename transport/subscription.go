package transport

import (
	"context"
	"time"
)

// SubscriptionConfig describes a link from one stream.
type SubscriptionConfig struct {
	Stream string
	From   Position
	// Prefetch caps how far the broker sends ahead, in the protocol's own unit:
	// chunks or messages. Zero lets the backend choose.
	Prefetch int
	// BufferBytes is roughly the most that the link holds for a caller who is
	// not reading, beyond one chunk or message. Zero means DefaultBufferBytes.
	BufferBytes int
	// Filters, if not empty, lets the broker skip chunks that hold none of
	// these values. Other messages may still arrive.
	Filters []string
	// MatchUnfiltered also asks for chunks with messages that have no value.
	MatchUnfiltered bool
	// StoredAt asks for Envelope.StoredAt on each message, if the protocol tells it.
	StoredAt bool
	// Owner lets links with the same value share connections, which close with
	// the last of them. The empty owner is the transport itself, whose
	// connections stay open. A link that is not read never holds up another.
	Owner string
	// Observer may be nil, and a backend may ignore it. A reader then judges each
	// gap only when it gets there, and takes more of them for a loss.
	Observer LinkObserver
}

// LinkObserver hears what happens to a link while its caller is busy. Its methods
// do not block. Once one has been called, the link's Oldest may be called at the
// same time as its Next.
type LinkObserver interface {
	// Gap is called when a message arrives that does not follow the one before,
	// and before Next can return it.
	Gap(Gap)
	// Resumed is called before the link asks for more, if it had run out of credit
	// or room while its caller was not reading.
	Resumed()
	// Restarted is called when the link has subscribed again by itself, from an
	// offset, and before anything arrives from there.
	Restarted(from uint64)
}

// Gap is the offsets from From up to To, where a link got no message. Before the
// first message, From is the start if that is an offset, and otherwise 0.
type Gap struct {
	From, To uint64
	Cause    GapCause
}

// GapCause is what a link knows of a gap.
type GapCause uint8

// The causes of a gap.
const (
	GapUnknown GapCause = iota // tracking entries, the filter or retention
	GapSkipped                 // nothing but tracking entries and filtered chunks
	GapJumped                  // the broker did not read all of it
)

// DefaultBufferBytes is the read-ahead of a subscription that sets none.
const DefaultBufferBytes = 24 << 20

// Subscription is a link that delivers messages in offset order. One goroutine
// uses it at a time, but any may Close it.
type Subscription interface {
	// Next blocks until it can fill d with at least one message, and returns
	// the credit for the delivery before. It delivers what it has received
	// before it returns the error that broke the link. An ended context does
	// not break the link, and loses nothing.
	//
	// Messages below the start may arrive, and retention may make the offsets
	// jump: the caller checks both.
	Next(ctx context.Context, d *Delivery) error
	// Oldest returns an offset below which retention has removed everything,
	// and from which it has removed no message, on the node that serves this
	// link. It is called only after a delivery.
	Oldest(ctx context.Context) (uint64, error)
	// Close releases the link. It may be called more than once, and does not
	// wait long.
	Close() error
}

// Delivery is a run of messages from a Subscription.
type Delivery struct {
	// Messages have Stream and Offset set, and belong to the caller.
	Messages []Message
	// Reuse, when set for a call to Next, lets that call overwrite the previous
	// Messages and their bodies. Strings and headers are never overwritten.
	Reuse bool
	// Expanded is about how much memory the backend took for Messages beyond the
	// bytes that arrived, as by decompressing. A backend may leave it 0.
	Expanded int
}

// Position is where a subscription starts, in the broker's terms. The zero
// value is the next message to be stored.
type Position struct {
	Kind   PositionKind
	Offset uint64    // for AtOffset; at most math.MaxInt64
	Time   time.Time // for AtTime; whole seconds, not before 1970
}

// PositionKind tells how to read a Position.
type PositionKind uint8

// The positions that both protocols have.
const (
	AtNext   PositionKind = iota // the next message to be stored
	AtFirst                      // the oldest retained message
	AtLast                       // the start of the last chunk
	AtOffset                     // Offset, or the oldest retained message if that is later
	AtTime                       // the first chunk stored at or after Time, or else AtNext
)
