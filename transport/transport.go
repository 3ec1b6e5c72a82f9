// Package transport defines what Runnel needs from a wire protocol, and the
// vocabulary that every layer shares. Applications import package streams;
// this package is for writing a backend.
//
// A backend is thin. It opens links, moves batches over them, and reports a
// broken link with a classified error. It never retries: buffering,
// reconnecting, resending, trimming, exact filtering and checkpoints are
// written once, above the backends. Every method that takes a context returns
// soon after that context ends, whatever the peer does, with an error that
// wraps the context's.
//
// What only some protocols can do is an optional interface: [OffsetTracker],
// [SequenceTracker], [Elector], [Spreader], [Binder], [Router], [Hosted], [AlarmChecker]
// and [PartitionChecker] for a Transport, and [Locker], [Pinger] and [Sizer] for a
// Publisher. A Transport that wraps another keeps its own by being a [Wrapper].
package transport

import (
	"context"
	"time"
)

// Transport is a connection to one virtual host of a broker or cluster. It is
// safe for concurrent use, and dials again by itself when a call finds its
// connection gone.
type Transport interface {
	// Name identifies the backend: "native", "amqp", "memory" or "official".
	// All members of a single active group must report the same.
	Name() string

	// Declare creates a stream, or a super stream with all its partitions. It
	// succeeds if a stream exists with arguments that are spelled the same,
	// and otherwise fails with ErrConflict or ErrNotStream. A super stream
	// that exists is left as it is, without comparing anything.
	Declare(ctx context.Context, d Declaration) error

	// Delete removes a stream, or a super stream and its partitions. It fails
	// with ErrStreamNotFound if there is neither, and never removes a queue
	// of another type.
	Delete(ctx context.Context, name string) error

	// Partitions returns the streams behind name in routing order: name alone
	// for a plain stream. It fails with ErrStreamNotFound or ErrNotStream.
	Partitions(ctx context.Context, name string) ([]string, error)

	// End finds the last message of a stream. It writes nothing.
	End(ctx context.Context, stream string) (End, error)

	// Resolve returns the offset of the first message that a subscription at
	// First, Last or a time would deliver, if there is one already. If not, the
	// offset is 0 or one below which retention has removed everything. For an
	// offset, it tells whether there is a message there or later, and may return
	// the start of that one's chunk.
	Resolve(ctx context.Context, stream string, at Position) (offset uint64, found bool, err error)

	// OpenPublisher opens a link to an existing stream. A setting that the
	// backend cannot honour fails here, with errors.ErrUnsupported.
	OpenPublisher(ctx context.Context, config PublisherConfig) (Publisher, error)

	// Subscribe opens a link from an existing stream. The start is fixed by
	// the time it returns.
	Subscribe(ctx context.Context, config SubscriptionConfig) (Subscription, error)

	// Close breaks every link and stops every goroutine, without waiting long
	// for the peer. Later calls fail with ErrClosed.
	Close() error
}

// End describes where a stream ends.
type End struct {
	// Next is the offset after the last message, or 0 if there is none.
	Next uint64
	// Last is the message at Next-1, or nil if there is none.
	Last *Message
	// Exact reports that every message confirmed before the call lies below
	// Next. Otherwise Next came from a replica that may trail or, when it is
	// 0, from a quiet period.
	Exact bool
	// Held is, for an end that is not exact, how many offsets the leader held up
	// to five seconds ago, or 0 if that is not known.
	Held uint64
	// LeaderHidden reports that the broker names no leader, as while that one's node
	// is drained. Nothing then tells a replica that is catching up from a short stream.
	LeaderHidden bool
}

// Hosted is a Transport that knows its virtual host, whose name limits the length of
// its streams' names.
type Hosted interface {
	VirtualHost() string
}

// OffsetTracker is a Transport that can keep offsets on the broker, where other
// stream clients keep theirs.
type OffsetTracker interface {
	// StoreOffset records the offset of the last message that reader handled,
	// and returns once the broker has it.
	StoreOffset(ctx context.Context, stream, reader string, offset uint64) error
	// QueryOffset returns what was last stored for reader, if anything.
	QueryOffset(ctx context.Context, stream, reader string) (offset uint64, found bool, err error)
}

// SequenceTracker is a Transport whose broker confirms and discards a named
// publisher's message unless its Sequence is above all that the name stored.
type SequenceTracker interface {
	// LastSequence returns the highest committed sequence that the broker
	// remembers for producer, or 0.
	LastSequence(ctx context.Context, stream, producer string) (uint64, error)
}

// AlarmChecker is a Transport that can tell an alarm from a slow broker.
type AlarmChecker interface {
	// Alarm returns ErrAlarm if one holds up a message that was sent. Any other
	// result says nothing.
	Alarm(ctx context.Context) error
}

// Elector is a Transport that can choose one active member in a group of
// readers. Membership carries no messages: the active member subscribes as any
// reader does.
type Elector interface {
	// Join enters the group as a standby. A Spreader may fail with ErrInvalidConfig
	// if the group's members in the stream gave another SuperStream.
	Join(ctx context.Context, config MemberConfig) (Member, error)
}

// Spreader is an Elector that chooses a partition's active member by its place in
// the order of joining, and chooses again whenever the members change. Any other
// Elector is taken to choose the longest waiter, and to leave it active.
type Spreader interface {
	// ActivePlace returns the active member's place, from 0, for the partition with
	// an index in the result of Partitions.
	ActivePlace(partition, members int) int
}

// MemberConfig names the group that reads one stream.
type MemberConfig struct {
	Stream string
	Group  string
	// SuperStream is set when Stream is one of its partitions, so that the
	// broker can spread the partitions over the members.
	SuperStream string
	// Witness, if set, is a stream of the group's own, in which the backend may
	// track offsets.
	Witness string
	// Owner is as in SubscriptionConfig.
	Owner string
	// StepDownWait is how long a member that is still at work may keep a broker
	// waiting that has asked for the stream back. The backend then answers, and holds
	// the next member back by other means. Zero suits the broker's default limit.
	StepDownWait time.Duration
}

// Member is one reader's place in a group. One goroutine uses it at a time.
type Member interface {
	// Await blocks until this member is the active one. The channel is closed
	// when it must stop, because the broker asks for the stream back or the
	// link broke. Calling Await again hands the stream over, and returns the
	// link's error if it broke.
	Await(ctx context.Context) (revoked <-chan struct{}, err error)
	// Err is non-nil once the link has broken, so that another member may be
	// active already. It is safe to call at any time.
	Err() error
	// Close leaves the group, which hands the stream over.
	Close() error
}
