package streams

import (
	"context"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/wake"
)

// ReaderStats is a reader's state, for health endpoints and metrics.
type ReaderStats struct {
	Stream, Name string
	// Running is true during Messages, Run or RunBatches.
	Running bool
	// Paused is true between Pause and Resume.
	Paused bool
	// InFlight and Lag are the sums over the partitions.
	InFlight   int
	Lag        uint64
	Partitions []PartitionStats
	Reconnects uint64
	// Abandoned counts the split messages that were given up.
	Abandoned uint64
	// LastError is the latest failure, even if the reader got over it.
	LastError error
}

// PartitionStats is a reader's state in one stream or partition.
type PartitionStats struct {
	Stream string
	// Active is false while the reader stands by. The rest is then zero.
	Active bool
	// Position is the offset below which everything is handled or filtered out.
	Position uint64
	// InFlight counts the messages that are decoded and not yet handled.
	InFlight int
	// Lag is how many offsets lie between Position and the end of the stream. As
	// offsets have gaps, there may be fewer messages, and as a bundle takes one
	// offset, many more.
	Lag uint64
}

// statsTimeout keeps a health endpoint answering while the broker does not.
const statsTimeout = 2 * time.Second

// Stats returns the reader's state. For the lag it asks the broker, at most once
// a second and for at most two seconds, and otherwise uses the last end known.
func (r *Reader) Stats(ctx context.Context) ReaderStats {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	stats := ReaderStats{Stream: r.stream, Name: r.config.Name, Partitions: make([]PartitionStats, len(r.dispatchers))}
	_ = wake.ForEach(ctx, len(r.dispatchers), func(ctx context.Context, i int) error {
		stats.Partitions[i] = PartitionStats(r.dispatchers[i].Stats(ctx))
		return nil
	})
	for _, p := range stats.Partitions {
		stats.InFlight += p.InFlight
		stats.Lag += p.Lag
	}
	stats.Paused = r.shared.control.paused()
	stats.Reconnects, stats.Abandoned = r.reconnects.Load(), r.abandoned.Load()
	r.mu.Lock()
	defer r.mu.Unlock()
	stats.Running, stats.LastError = r.running, r.lastErr
	return stats
}

// WaitCaughtUp waits until the reader has handled every message that the stream
// holds now, or has reached Until. The reader must be running on another
// goroutine, unless nothing is left. For a partition in which it stands by, it
// waits for the group's checkpoint instead. Concurrent calls share their questions to
// the broker.
func (r *Reader) WaitCaughtUp(ctx context.Context) error {
	waiting, cancel := wake.Either(r.reporting(ctx), r.life)
	defer cancel()
	ends, err := r.ends.Do(waiting, r.findEnds)
	if err == nil {
		err = wake.ForEach(waiting, len(ends), func(ctx context.Context, i int) error { return r.dispatchers[i].AwaitPosition(ctx, ends[i]) })
	}
	if err != nil && ctx.Err() == nil && r.life.Err() != nil {
		err = context.Cause(r.life)
	}
	return during("catch up with", r.stream, err)
}

func (r *Reader) findEnds(ctx context.Context) ([]uint64, error) {
	ends := make([]uint64, len(r.dispatchers))
	return ends, wake.ForEach(ctx, len(ends), func(ctx context.Context, i int) error {
		return retry.Forever(ctx, func() error {
			end, err := r.client.transport.End(ctx, r.dispatchers[i].Stream())
			ends[i] = end.Next
			return err
		})
	})
}
