package official

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// StoreOffset records a reader's offset on the broker. The command has no reply,
// and a query can overtake it, so the offset is read back until it shows.
func (t *Transport) StoreOffset(ctx context.Context, name, reader string, offset uint64) error {
	err := t.change(ctx, name, func(env *stream.Environment) error { return env.StoreOffset(reader, name, int64(offset)) })
	const maxPause = time.Second // by then the broker has refused it
	for pause := wire.FirstPoll; err == nil; pause *= 2 {
		stored, found, failure := t.QueryOffset(ctx, name, reader)
		switch {
		case failure != nil, found && stored == offset:
			return failure
		case pause > maxPause:
			return fmt.Errorf("%w: offset %d of %q was not stored", transport.ErrUnavailable, offset, reader)
		}
		err = wake.Sleep(ctx, pause)
	}
	return err
}

// QueryOffset returns the offset that the broker keeps for a reader.
func (t *Transport) QueryOffset(ctx context.Context, name, reader string) (uint64, bool, error) {
	offset, err := t.queryNumber(ctx, (*stream.Environment).QueryOffset, reader, name)
	if errors.Is(err, stream.OffsetNotFoundError) {
		return 0, false, nil
	}
	return offset, err == nil, err
}

// LastSequence returns the broker's sequence for a producer. That counts writes
// that an election may undo, so it is asked again once they are committed.
func (t *Transport) LastSequence(ctx context.Context, name, producer string) (uint64, error) {
	written, err := t.queryNumber(ctx, (*stream.Environment).QuerySequence, producer, name)
	if err != nil || written == 0 {
		return 0, err
	}
	s, err := t.control(ctx)
	if err != nil {
		return 0, err
	}
	if err := s.awaitCommit(ctx, name); err != nil {
		return 0, err
	}
	kept, err := t.queryNumber(ctx, (*stream.Environment).QuerySequence, producer, name)
	return min(written, kept), err
}

// queryNumber asks twice for a zero, which is also what the vendor's client
// makes of a reply that is cut short.
func (t *Transport) queryNumber(ctx context.Context, query func(*stream.Environment, string, string) (int64, error), reference, name string) (uint64, error) {
	return ask(ctx, t, func(env *stream.Environment) (uint64, error) {
		number, err := query(env, reference, name)
		if err == nil && number == 0 {
			number, err = query(env, reference, name)
		}
		return uint64(number), err
	})
}

// chunkIDs are the first offsets of three chunks, or -1 in an empty stream.
type chunkIDs struct{ first, committed, last int64 }

func (s *session) stats(ctx context.Context, name string) (chunkIDs, error) {
	return request(ctx, s, func(env *stream.Environment) (ids chunkIDs, err error) {
		stats, err := env.StreamStats(name)
		if err == nil {
			// Their errors only repeat that the value is -1.
			ids.first, _ = stats.FirstOffset()
			ids.committed, _ = stats.CommittedChunkId()
			ids.last, _ = stats.LastOffset() //nolint:staticcheck // Nothing else tells of uncommitted chunks.
		}
		return ids, err
	})
}

// awaitCommit waits until what is written now is committed, or undone.
func (s *session) awaitCommit(ctx context.Context, name string) error {
	for written := int64(-1); ; {
		ids, err := s.stats(ctx, name)
		if written < 0 || ids.last < written {
			written = ids.last
		}
		if err != nil || ids.committed >= written {
			return err
		}
		if err := wake.Sleep(ctx, wire.CommitPoll); err != nil {
			return err
		}
	}
}
