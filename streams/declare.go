package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// StreamConfig is a stream's retention and placement. The zero value keeps
// everything, on every node.
//
// Retention removes whole segments and never the newest, so a limit acts only
// if it spans a few. A policy on the broker overrides what was declared.
type StreamConfig struct {
	// MaxAge is how long messages are kept at least, in whole seconds.
	MaxAge time.Duration
	// MaxBytes limits the size of the stream, or of each partition.
	MaxBytes int64
	// SegmentBytes is the size of a log file: 500 MB by default, 3 GB at most.
	SegmentBytes int64

	// Partitions, if positive, makes a super stream of up to 10,000 streams.
	// For one with binding keys, leave it out and use WithBindingKeys.
	Partitions int
	// Replicas is the number of nodes that hold the stream, its leader included.
	// By default all do.
	Replicas int
	// LeaderLocator places the leader: "balanced", the default, or "client-local".
	LeaderLocator string
	// FilterBytes is the size of each chunk's filter, from 16 to 255. More suits
	// more distinct filter values.
	FilterBytes int
}

const (
	defaultSegmentBytes = 500_000_000
	maxSegmentBytes     = 3_000_000_000
	maxPartitions       = superstream.MaxPartitions
	// shortAge is an age limit within which few streams fill a default segment.
	shortAge = time.Hour
	// These are ample for a busy broker to create a super stream.
	timePerSuperStream = time.Second
	timePerPartition   = 200 * time.Millisecond
)

func (s StreamConfig) validate(name string) error {
	switch {
	case s.MaxAge < 0 || s.MaxAge%time.Second != 0:
		return invalidConfig("MaxAge must be a positive number of whole seconds, not %v", s.MaxAge)
	case s.MaxBytes < 0:
		return invalidConfig("MaxBytes must not be negative")
	case s.SegmentBytes < 0 || s.SegmentBytes > maxSegmentBytes:
		return invalidConfig("SegmentBytes must be between 0 and %d, not %d", int64(maxSegmentBytes), s.SegmentBytes)
	case s.Partitions < 0 || s.Partitions > maxPartitions:
		return invalidConfig("Partitions must be between 0 and %d, not %d", maxPartitions, s.Partitions)
	case s.Replicas < 0:
		return invalidConfig("Replicas must not be negative")
	case !slices.Contains([]string{"", "balanced", "client-local"}, s.LeaderLocator):
		return invalidConfig(`LeaderLocator must be "balanced" or "client-local", not %q`, s.LeaderLocator)
	case s.FilterBytes != 0 && (s.FilterBytes < 16 || s.FilterBytes > 255):
		return invalidConfig("FilterBytes must be between 16 and 255, not %d", s.FilterBytes)
	}
	return checkStreamName(s.longestName(name))
}

// longestName is that of the stream, or of its last partition.
func (s StreamConfig) longestName(name string) string {
	if s.Partitions > 0 && name != "" {
		return transport.PartitionName(name, s.Partitions-1)
	}
	return name
}

// spellings lists the ways in which clients declare this configuration. The
// broker compares them as text. The first is that of RabbitMQ's own Go client,
// so that it can declare our streams again.
func (s StreamConfig) spellings(name string, partition bool) []transport.Declaration {
	ages := []string{""}
	if s.MaxAge > 0 {
		const day = 24 * time.Hour
		ages = nil
		for i, unit := range []time.Duration{time.Second, day, time.Hour, time.Minute, 30 * day, 365 * day} {
			if s.MaxAge%unit == 0 {
				ages = append(ages, fmt.Sprintf("%d%c", s.MaxAge/unit, "sDhmMY"[i]))
			}
		}
	}
	// "least-leaders" is the older name of "balanced".
	locators := []string{"least-leaders", "", "balanced", "client-local", "random"}
	switch {
	case s.LeaderLocator != "":
		locators[0], locators[slices.Index(locators, s.LeaderLocator)] = s.LeaderLocator, locators[0]
	case partition:
		locators[0], locators[2] = locators[2], locators[0]
	}
	var all []transport.Declaration
	for _, locator := range locators {
		for _, age := range ages {
			all = append(all, transport.Declaration{
				Name: name, MaxAge: age, MaxBytes: s.MaxBytes, SegmentBytes: s.SegmentBytes,
				Replicas: s.Replicas, LeaderLocator: locator, FilterBytes: s.FilterBytes,
			})
		}
	}
	return all
}

// Declare creates a stream. It succeeds if the stream exists with the same
// retention, however another client spelled that, and the same Partitions and
// Replicas. Otherwise it fails with ErrConflict. From RabbitMQ 4.2.7 and 4.3.1
// FilterBytes must match too. An existing stream keeps its LeaderLocator. Declare
// logs a warning if the stream can grow without limit, or far past its limits.
func (c *Client) Declare(ctx context.Context, name string, config StreamConfig) error {
	err := c.declare(c.reporting(ctx, name), name, config)
	if err == nil {
		c.warnOfGrowth(name, config)
	}
	return during("declare", name, err)
}

func (c *Client) declare(ctx context.Context, name string, config StreamConfig) error {
	layout := c.layouts[name]
	if err := cmp.Or(layout.Err, config.validate(name)); err != nil {
		return err
	}
	if count := len(superstream.Distinct(layout.Partitions())); count > 0 {
		if config.Partitions != 0 && config.Partitions != count {
			return invalidConfig("Partitions is %d, but the binding keys make %d", config.Partitions, count)
		}
		config.Partitions = count
	}
	// Another call may be part of the way through making the same super stream.
	limit := time.Now().Add(timePerSuperStream + time.Duration(config.Partitions)*timePerPartition)
	unfinished, err := c.reconcile(ctx, name, config)
	defer waiting.For(ctx, "another client to complete the super stream").End()
	for pace := (retry.Backoff{}); unfinished && time.Now().Before(limit) && pace.Wait(ctx) == nil; {
		unfinished, err = c.reconcile(ctx, name, config)
	}
	if err == nil {
		c.warnIfMisleading(name, layout.Partitions())
	}
	return err
}

// reconcile creates the stream, or compares it with config. It also reports
// whether a conflict looks like a super stream that is not yet complete.
func (c *Client) reconcile(ctx context.Context, name string, config StreamConfig) (unfinished bool, err error) {
	existing, super, err := c.partitions(ctx, name)
	if errors.Is(err, ErrStreamNotFound) && !errors.Is(err, ErrNotStream) {
		c.warnIfKeysNeeded(name, err)
		err = c.create(ctx, name, config)
		if err != nil || config.Partitions == 0 {
			return config.Partitions > 0 && errors.Is(err, ErrConflict), err
		}
		// It may have been someone else's, and a backend does not compare those.
		if existing, super, err = c.partitions(ctx, name); err == nil && len(existing) == config.Partitions {
			return false, nil
		}
	}
	switch {
	case err != nil:
		return errors.Is(err, ErrConflict) && !errors.Is(err, superstream.ErrPlainStream), err
	case !super && config.Partitions > 0:
		return false, fmt.Errorf("%w: it has no partitions", ErrConflict)
	case super && len(existing) != config.Partitions:
		return len(existing) < config.Partitions, fmt.Errorf("%w: it has %d partitions", ErrConflict, len(existing))
	}
	return false, wake.ForEach(ctx, len(existing), func(ctx context.Context, i int) error {
		return c.declareAny(ctx, config.spellings(existing[i], super))
	})
}

func (c *Client) create(ctx context.Context, name string, config StreamConfig) error {
	names := c.layouts[name].Partitions()
	if len(names) == 0 {
		names = []string{config.longestName(name)}
	}
	for _, stream := range names {
		if err := streamname.CheckNew(c.transport, stream); err != nil {
			return err
		}
	}
	spellings := config.spellings(name, config.Partitions > 0)
	if config.Partitions > 0 {
		spellings[0].Partitions = config.Partitions
		return c.createSuperStream(ctx, spellings[0])
	}
	return c.declareAny(ctx, spellings)
}

func (c *Client) declareAny(ctx context.Context, spellings []transport.Declaration) error {
	var conflict error
	for _, d := range spellings {
		err := retry.Call(ctx, func() error { return c.transport.Declare(ctx, d) })
		if !errors.Is(err, ErrConflict) {
			return err
		}
		conflict = cmp.Or(conflict, err)
	}
	return fmt.Errorf("%w (MaxAge, MaxBytes, SegmentBytes and Replicas must all match, and from RabbitMQ 4.2.7 and 4.3.1 FilterBytes too)", conflict)
}

func (c *Client) warnOfGrowth(name string, config StreamConfig) {
	segment := cmp.Or(config.SegmentBytes, defaultSegmentBytes)
	switch {
	case config.MaxAge == 0 && config.MaxBytes == 0:
		c.log.Warn("runnel: the stream has no retention limit, and grows until the disk is full", "stream", name)
	case config.MaxBytes > 0 && segment > config.MaxBytes:
		c.log.Warn("runnel: the stream's segments are larger than its size limit, which cannot act until one is full",
			"stream", name, "max_bytes", config.MaxBytes, "segment_bytes", segment)
	case config.MaxAge > 0 && config.MaxAge < shortAge && config.SegmentBytes == 0:
		c.log.Warn("runnel: the stream's age limit is short, but nothing expires until a whole segment is written; set a smaller segment size",
			"stream", name, "max_age", config.MaxAge, "segment_bytes", segment)
	}
}

// Exists reports whether a stream or super stream has this name.
func (c *Client) Exists(ctx context.Context, name string) (bool, error) {
	_, _, err := c.partitions(c.reporting(ctx, name), name)
	if errors.Is(err, ErrStreamNotFound) {
		c.warnIfKeysNeeded(name, err)
		return false, nil
	}
	return err == nil, during("look up", name, err)
}

// Delete removes a stream and its messages, or a super stream and its
// partitions. It fails with ErrStreamNotFound if there is none. The checkpoints
// of its readers stay until DeleteCheckpoint.
func (c *Client) Delete(ctx context.Context, name string) error {
	if err := checkStreamName(name); err != nil {
		return during("delete", name, err)
	}
	ctx = c.reporting(ctx, name)
	interrupted := false
	return during("delete", name, retry.Call(ctx, func() error {
		err := c.transport.Delete(ctx, name)
		if interrupted && errors.Is(err, ErrStreamNotFound) && !errors.Is(err, ErrNotStream) {
			return nil // only the answer was lost
		}
		interrupted = true
		return err
	}))
}
