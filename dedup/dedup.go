// Package dedup works with the messages of producers that deduplicate: those with
// a Name or Deduplicate in their streams.ProducerConfig.
//
// [LastSequence] tells what a name has stored, without opening a producer. A
// [Filter] lets a reader drop the repeats that can still be stored, as they can
// over AMQP on a cluster.
package dedup

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sequence"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// LastSequence returns the last sequence that the producer's name has stored in a
// stream, or 0. For a super stream it returns the lowest of the partitions', after
// which a producer would carry on. Get t from streams.Client.Transport.
//
// It writes nothing and takes no lock, so it is safe beside a running producer.
// Its answer may then trail. To resume publishing, ask the producer instead.
func LastSequence(ctx context.Context, t transport.Transport, stream, producer string) (uint64, error) {
	if producer == "" || len(producer) > 255 {
		return 0, fmt.Errorf("%w: a producer's name must have 1 to 255 bytes, not %d", transport.ErrInvalidConfig, len(producer))
	}
	ctx = waiting.WithLog(ctx, slog.Default().With("stream", stream))
	var partitions []string
	err := retry.Call(ctx, func() (err error) {
		partitions, err = t.Partitions(ctx, stream)
		return err
	})
	last := make([]uint64, len(partitions))
	if err == nil {
		err = retry.Each(ctx, len(partitions), func(ctx context.Context, i int) (err error) {
			last[i], err = sequence.New(t, partitions[i], producer, true).Share(ctx)
			return err
		})
	}
	if err != nil {
		return 0, fmt.Errorf("get the last sequence of %q in %q: %w", producer, stream, err)
	}
	return slices.Min(last), nil
}
