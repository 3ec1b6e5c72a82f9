package native

import (
	"context"
	"time"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// End reads the last chunk, from the leader if that is in reach.
func (t *Transport) End(ctx context.Context, stream string) (transport.End, error) {
	topology, err := t.topology(ctx, stream)
	if err != nil {
		return transport.End{}, err
	}
	chunk, found, atLeader, err := t.chunkAt(ctx, topology, stream, transport.Position{Kind: transport.AtLast})
	end := transport.End{Exact: atLeader, LeaderHidden: topology.Leader == ""}
	if err != nil || !found {
		return end, err
	}
	end.Next, end.Last = chunk.End(), lastMessage(stream, chunk)
	return end, nil
}

// lastMessage returns an empty, Partial one for an entry that is damaged or costly to
// unpack. The offsets are sound even so, and a reader meets the entry when it gets there.
func lastMessage(stream string, chunk wire.Chunk) *transport.Message {
	decoder := chunkDecoder{stream: stream, skipBelow: chunk.End() - 1, records: wire.Records{RefuseLarge: true}}
	decoder.records.Start(chunk)
	var last [1]transport.Message
	if _, err := decoder.decode(last[:]); err != nil {
		return &transport.Message{Stream: stream, Offset: chunk.End() - 1, Partial: true}
	}
	return last[0].Clone()
}

// Resolve finds the first offset that a subscription would deliver.
func (t *Transport) Resolve(ctx context.Context, stream string, at transport.Position) (uint64, bool, error) {
	topology, err := t.topology(ctx, stream)
	if err != nil {
		return 0, false, err
	}
	chunk, found, _, err := t.chunkAt(ctx, topology, stream, at)
	return chunk.First, found, err
}

// chunkAt fetches the chunk that a subscription would start with.
func (t *Transport) chunkAt(ctx context.Context, topology wire.Topology, stream string, at transport.Position) (chunk wire.Chunk, found, atLeader bool, err error) {
	l, err := t.toLeader(ctx, pool.Key{}, topology, false)
	if err != nil {
		return chunk, false, false, err
	}
	defer l.Release()
	for pause := time.Duration(0); ; pause = min(2*pause+wire.FirstPoll, wire.MaxProbePoll) {
		if err := wake.Sleep(ctx, pause); err != nil {
			return chunk, false, false, err
		}
		chunk, found, settled, err := l.Conn.probe(ctx, stream, at, false)
		if refused(err, wire.StreamNotAvailable) {
			l.Retire()
		}
		if err != nil || found || settled {
			return chunk, found, l.Conn.node == topology.Leader, err
		}
	}
}

// probe subscribes for one chunk. The broker sends a committed chunk before it
// answers the next request, so none by then means that there is none, provided
// that nothing was waiting for its commit.
func (c *conn) probe(ctx context.Context, stream string, at transport.Position, everyChunk bool) (chunk wire.Chunk, found, settled bool, err error) {
	before, err := c.stats(ctx, stream)
	if err != nil {
		return chunk, false, false, err
	}
	s, err := c.subscribe(ctx, transport.SubscriptionConfig{Stream: stream, From: at}, everyChunk)
	if err != nil {
		return chunk, false, false, err
	}
	defer s.Close()
	after, err := c.stats(ctx, stream)
	if err != nil {
		return chunk, false, false, err
	}
	if chunk, found, err = s.backlog.peek(); !found {
		chunk.First = uint64(max(after.First, 0)) // only tracking entries may be left
	}
	return chunk, found, before.Committed == after.Last, err
}
