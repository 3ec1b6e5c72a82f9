package streams

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// ReaderConfig tunes a reader. The zero value follows a stream from its present
// end, and keeps no checkpoint.
type ReaderConfig struct {
	// From is where to start, Next by default. A named reader uses it only while
	// it has no checkpoint.
	From Position
	// Until is End, an Offset or a time. By default the reader follows for ever.
	// Set From as well: from Next until End there is nothing to read.
	Until Position
	// Partitions chooses some of a super stream's partitions, by name.
	Partitions []string
	// Filters, if not empty, selects the messages whose Filter is one of these.
	// The broker skips the chunks that have none.
	Filters []string
	// MatchUnfiltered also selects messages without a Filter.
	MatchUnfiltered bool
	// SkipExpired carries on from the oldest message left, instead of failing
	// with ErrExpired, when retention overtakes the reader.
	SkipExpired bool
	// StoredAt gives each message the time at which the broker stored it. AMQP does not
	// tell it, so there Message.StoredAt stays zero.
	StoredAt bool

	// Name makes the reader keep a checkpoint, and resume after the last message
	// that it handled.
	Name string
	// Store keeps the checkpoint. The default is an offsets.Stream on the broker.
	Store offsets.Store
	// CommitEvery saves the checkpoint after so many messages of a partition, and
	// so bounds what a crash repeats. It is 100,000 by default.
	CommitEvery int
	// CommitInterval saves it this often, every second by default.
	CommitInterval time.Duration
	// ManualCommit saves it only in Commit and CommitWith, not even at Close.
	ManualCommit bool

	// SingleActive makes the readers with this Name a group, in which one member
	// reads each partition and the others stand by. The members share the partitions
	// evenly. One takes part while Messages, Run or RunBatches is running.
	SingleActive bool
	// OnActive is told when this member takes up a partition, with its checkpoint
	// loaded, and when it has stopped and saved it. The next member starts only
	// after that call returns, so it may still Commit.
	OnActive func(stream string, active bool)

	// Concurrency lets Run call up to so many handlers at once, over all partitions.
	// Messages with the same Key are handled one after another and in order, and those
	// without a Key in no order. A slow message holds up only its own key, until
	// BufferBytes or 8,192 messages of its partition are waiting. It does not go with
	// Messages, RunBatches or commits by hand. By default each partition has one handler.
	Concurrency int

	// Retries is how often a failing handler is called again for the same
	// messages, or RetryForever. By default it is not.
	Retries int
	// RetryDelay is the pause before the first retry, 100 milliseconds by default.
	// It doubles with each, up to MaxRetryDelay.
	RetryDelay time.Duration
	// MaxRetryDelay is a minute by default, or RetryDelay if that is longer.
	MaxRetryDelay time.Duration
	// OnFailure decides about an error that is left after the retries. It can be
	// Park or Reject, or a function that returns the result of one of those. If the
	// function returns nil, the messages are skipped. If it returns another error,
	// or there is no function, the reader stops before them.
	OnFailure func(error) error
	// OnMessageFailure is OnFailure for a policy that needs the message. For a batch it is
	// called with each message that failed. Set one of the two.
	OnMessageFailure func(ctx context.Context, m *Message, err error) error
	// MaxCrashes gives up on a message that kills the process. Once the process has died so
	// many times in the handler's call for one message, that goes to the failure policy
	// with ErrCrashed. Finding the message takes one or two crashes before those, and 1
	// counts as 2. It needs a Name, and a Store that keeps whole checkpoints.
	MaxCrashes int
	// DeadLetters is what STREAM.parked and STREAM.dlq are declared with, if they are
	// missing. By default they keep everything.
	DeadLetters StreamConfig
	// Parked makes the reader deliver the messages that a reader of its Name has parked,
	// instead of the stream's own. It reads STREAM.parked with a checkpoint of its own, by
	// default from First until End, so a message that it parks again waits for the next time.
	// A From of Next counts as First.
	Parked bool

	// ReuseBuffers lets the reader overwrite a message and its body once it is
	// handled, which is much faster. Keep one with Clone. RunBatches and
	// Concurrency ignore it.
	ReuseBuffers bool
	// Prefetch caps how far the broker sends ahead: in chunks over the stream
	// protocol, and in messages over AMQP. By default BufferBytes decides.
	Prefetch int
	// BufferBytes is about the most that is read ahead, 24 MiB by default. The
	// partitions share it, and each gets at least 256 KiB and one chunk. Each also
	// holds the bundle or compressed entry that it is unpacking.
	BufferBytes int

	// AssemblyBytes caps the memory for incomplete split messages, 1 GiB by
	// default. Past it, the partition's stalest one is abandoned.
	AssemblyBytes int64
	// AbandonAfter is how long the reader waits, connected and idle, for the next
	// part of a split message. It is 5 minutes by default.
	AbandonAfter time.Duration
	// OnAbandoned is told of each split message that is given up. They are logged
	// too.
	OnAbandoned func(Abandoned)
}

// Abandoned describes a split message that a reader gave up on, as when its
// producer died part of the way through.
type Abandoned struct {
	Stream string
	// Offset is that of the first part or, if that was not found, of the last.
	Offset uint64
	Key    string
	// Received is how many bytes of Size had come.
	Received, Size int
	Reason         string
}

const (
	defaultCommitInterval = time.Second            // little to repeat after a crash, and little load
	defaultRetryDelay     = 100 * time.Millisecond // outlasts a blip, and hardly holds a partition up
	defaultAbandonAfter   = 5 * time.Minute        // outlasts a producer's reconnect
	defaultMaxRetryDelay  = time.Minute            // keeps retries from drifting hours apart
	maxFilters            = 256
	maxConcurrency        = 10_000
)

func (c ReaderConfig) withDefaults(super bool) (ReaderConfig, error) {
	c.CommitEvery = cmp.Or(c.CommitEvery, 100_000)
	c.CommitInterval = cmp.Or(c.CommitInterval, defaultCommitInterval)
	c.RetryDelay = cmp.Or(c.RetryDelay, defaultRetryDelay)
	c.MaxRetryDelay = cmp.Or(c.MaxRetryDelay, max(defaultMaxRetryDelay, c.RetryDelay))
	c.RetryDelay = min(c.RetryDelay, c.MaxRetryDelay)
	c.BufferBytes = cmp.Or(c.BufferBytes, transport.DefaultBufferBytes)
	c.AssemblyBytes = cmp.Or(c.AssemblyBytes, 1<<30)
	c.AbandonAfter = cmp.Or(c.AbandonAfter, defaultAbandonAfter)
	c.Filters = slices.Clone(c.Filters)
	if c.Parked {
		if c.From == Next() { // it is meant for the stream itself, and would pass every parked message
			c.From = First()
		}
		c.From, c.Until = cmp.Or(c.From, First()), cmp.Or(c.Until, End())
	}
	return c, cmp.Or(c.From.validate(super), c.Until.validate(super), c.validate())
}

func (c ReaderConfig) validate() error {
	switch {
	case min(c.CommitEvery, c.Retries, c.Prefetch, c.BufferBytes, c.Concurrency, c.MaxCrashes) < 0 || c.AssemblyBytes < 0 ||
		min(c.CommitInterval, c.RetryDelay, c.AbandonAfter) < 0:
		return invalidConfig("a reader's counts, sizes and times must not be negative")
	case !slices.Contains([]cursor.Kind{cursor.Unset, cursor.AtEnd, cursor.AtOffset, cursor.AtTime}, c.Until.at.Kind):
		return invalidConfig("Until must be End, an Offset or a time, not %v", c.Until)
	case c.Until.at.Kind == cursor.AtTime && c.Until.at.Time.After(time.Now()):
		return invalidConfig("Until is %v, which lies in the future", c.Until)
	case c.Name == "" && (c.Store != nil || c.ManualCommit || c.SingleActive):
		return invalidConfig("Store, ManualCommit and SingleActive need a Name")
	case c.Name == "" && (c.MaxCrashes > 0 || c.Parked):
		return invalidConfig("MaxCrashes and Parked need a Name")
	case c.Concurrency > maxConcurrency:
		return invalidConfig("Concurrency is %d, and the limit is %d", c.Concurrency, maxConcurrency)
	case c.Concurrency > 0 && c.ManualCommit:
		return errCommitWithConcurrency
	case c.OnFailure != nil && c.OnMessageFailure != nil:
		return invalidConfig("set OnFailure or OnMessageFailure, not both")
	case c.MatchUnfiltered && len(c.Filters) == 0:
		return invalidConfig("MatchUnfiltered needs Filters")
	case len(c.Filters) > maxFilters:
		return invalidConfig("there are %d Filters, and the limit is %d", len(c.Filters), maxFilters)
	}
	for _, value := range c.Filters {
		if err := (&Message{Filter: value}).Validate(); err != nil || value == "" {
			return invalidConfig("no message can have the filter value %.64q", value)
		}
	}
	if c.Name != "" {
		return checkName("a reader's Name", c.Name)
	}
	return nil
}

var errCommitWithConcurrency = invalidConfig("with Concurrency the reader saves by itself, as a commit could pass messages that are not yet handled")

// policy returns the failure policy, or nil.
func (c *ReaderConfig) policy() func(context.Context, *Message, error) error {
	if c.OnFailure != nil {
		return func(_ context.Context, _ *Message, err error) error { return c.OnFailure(err) }
	}
	return c.OnMessageFailure
}

// selector returns the exact filter, or nil if there is none.
func (c ReaderConfig) selector() func(*Message) bool {
	if len(c.Filters) == 0 {
		return nil
	}
	wanted := map[string]bool{"": c.MatchUnfiltered}
	for _, value := range c.Filters {
		wanted[value] = true
	}
	return func(m *Message) bool { return wanted[m.Filter] }
}

func (c ReaderConfig) choose(partitions []string) ([]string, error) {
	if len(c.Partitions) == 0 {
		return partitions, nil
	}
	if c.Parked && len(partitions) == 1 {
		return nil, invalidConfig("Parked does not go with Partitions, as all partitions park in one stream")
	}
	chosen := slices.Compact(slices.Sorted(slices.Values(c.Partitions)))
	for _, name := range chosen {
		if !slices.Contains(partitions, name) {
			return nil, invalidConfig("%q is not a partition; they run from %q to %q", name, partitions[0], partitions[len(partitions)-1])
		}
	}
	return chosen, nil
}

// BatchConfig limits the batches of RunBatches.
type BatchConfig struct {
	// MaxMessages is 1,000 by default.
	MaxMessages int
	// MaxBytes ends a batch once its bodies reach this size, 16 MiB by default.
	MaxBytes int
	// MaxWait is how long a batch waits to fill after its first message. By
	// default it holds what has arrived.
	MaxWait time.Duration
}

func (c BatchConfig) withDefaults() (BatchConfig, error) {
	if c.MaxMessages < 0 || c.MaxBytes < 0 || c.MaxWait < 0 {
		return c, invalidConfig("a batch's limits must not be negative")
	}
	c.MaxMessages, c.MaxBytes = cmp.Or(c.MaxMessages, 1000), cmp.Or(c.MaxBytes, 16<<20)
	return c, nil
}
