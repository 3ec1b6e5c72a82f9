package native

import (
	"context"
	"fmt"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// storeChecks bounds how often a stored offset is read back. The leader applies
// a store at the end of its write batch, so a query can overtake it.
const storeChecks = 10

// StoreOffset records a reader's offset on the broker. The command has no reply,
// even when it is refused, so the offset is read back.
func (t *Transport) StoreOffset(ctx context.Context, stream, reader string, offset uint64) error {
	l, err := t.control(ctx)
	if err != nil {
		return err
	}
	defer l.Release()
	if err := l.Conn.write(ctx, wire.NewCommand(wire.StoreOffset).Text(reader).Text(stream).Uint64(offset).Bytes()); err != nil {
		return err
	}
	for check := range storeChecks {
		stored, found, err := l.Conn.queryOffset(ctx, stream, reader)
		if err != nil || found && stored == offset {
			return err
		}
		if err := wake.Sleep(ctx, wire.FirstPoll<<check); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: the broker did not keep offset %d for %q", transport.ErrUnavailable, offset, reader)
}

// QueryOffset returns the offset that the broker keeps for a reader.
func (t *Transport) QueryOffset(ctx context.Context, stream, reader string) (uint64, bool, error) {
	l, err := t.control(ctx)
	if err != nil {
		return 0, false, err
	}
	defer l.Release()
	return l.Conn.queryOffset(ctx, stream, reader)
}

func (c *conn) queryOffset(ctx context.Context, stream, reader string) (offset uint64, found bool, err error) {
	offset, err = c.queryReference(ctx, wire.QueryOffset, stream, reader)
	if refused(err, wire.NoOffset) {
		return 0, false, nil
	}
	return offset, err == nil, err
}

func (c *conn) queryReference(ctx context.Context, key wire.Key, stream, reference string) (value uint64, err error) {
	err = c.ask(ctx, wire.NewRequest(key).Text(reference).Text(stream), func(reply *wire.Fields) { value = reply.Uint64() })
	return value, needs("read", stream, err)
}

// LastSequence returns the broker's sequence for a producer. The broker counts
// writes that an election may still undo, so this waits until the log is
// committed that far, and then checks that the sequence has not gone back.
func (t *Transport) LastSequence(ctx context.Context, stream, producer string) (uint64, error) {
	topology, err := t.topology(ctx, stream)
	if err != nil {
		return 0, err
	}
	l, err := t.toLeader(ctx, pool.Key{}, topology, false)
	if err != nil {
		return 0, err
	}
	defer l.Release()
	written, err := l.Conn.queryReference(ctx, wire.QuerySequence, stream, producer)
	if err != nil || written == 0 {
		return 0, err
	}
	stats, err := l.Conn.stats(ctx, stream)
	for target := stats.Last; err == nil && stats.Committed < min(target, stats.Last); {
		if err = wake.Sleep(ctx, wire.CommitPoll); err == nil {
			stats, err = l.Conn.stats(ctx, stream)
		}
	}
	if err != nil {
		return 0, err
	}
	kept, err := l.Conn.queryReference(ctx, wire.QuerySequence, stream, producer)
	return min(written, kept), err
}

func (c *conn) stats(ctx context.Context, stream string) (stats wire.Stats, err error) {
	err = c.ask(ctx, wire.NewRequest(wire.StreamStats).Text(stream), func(reply *wire.Fields) { stats = reply.Stats() })
	return stats, needs("read", stream, err)
}
