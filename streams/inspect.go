package streams

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// Extent is the range of offsets that a stream or partition holds.
type Extent struct {
	Stream string
	// First is the offset of the oldest message, and Next the one after the last.
	// They are equal if there is none.
	First, Next uint64
}

// Extents describes a stream, or each partition of a super stream in routing
// order. It writes nothing.
func (c *Client) Extents(ctx context.Context, stream string) ([]Extent, error) {
	ctx = c.reporting(ctx, stream)
	partitions, _, err := c.partitions(ctx, stream)
	extents := make([]Extent, len(partitions))
	if err == nil {
		err = retry.Each(ctx, len(partitions), func(ctx context.Context, i int) (err error) {
			extents[i], err = c.extent(ctx, partitions[i])
			return err
		})
	}
	if err != nil {
		return nil, during("inspect", stream, err)
	}
	return extents, nil
}

func (c *Client) extent(ctx context.Context, stream string) (Extent, error) {
	end, err := c.transport.End(ctx, stream)
	if err != nil || end.Next == 0 {
		return Extent{Stream: stream}, err
	}
	first, _, err := c.transport.Resolve(ctx, stream, transport.Position{Kind: transport.AtFirst})
	return Extent{Stream: stream, First: min(first, end.Next), Next: end.Next}, err
}

// ReaderRef names the checkpoints of a reader, as its ReaderConfig does.
type ReaderRef struct {
	// Stream is a stream, a super stream or one partition.
	Stream string
	Name   string
	// Store is the default one if it is nil.
	Store offsets.Store
}

// Place is a named reader's stored place in one stream or partition.
type Place struct {
	Extent
	// Checkpoint is nil if the reader has none.
	Checkpoint *offsets.Checkpoint
	// Lag is how many retained offsets lie after the checkpoint, or all of them if
	// there is none. As offsets have gaps, there may be fewer messages, and as a
	// bundle takes one offset, many more.
	Lag uint64
}

// Checkpoints returns a reader's place in each partition. It writes nothing.
func (c *Client) Checkpoints(ctx context.Context, ref ReaderRef) ([]Place, error) {
	ctx = c.reporting(ctx, ref.Stream)
	partitions, _, err := c.partitionsOf(ctx, ref)
	store, places := c.storeOrDefault(ref.Store), make([]Place, len(partitions))
	if err == nil {
		err = retry.Each(ctx, len(partitions), func(ctx context.Context, i int) (err error) {
			places[i], err = c.place(ctx, store, offsets.Key{Stream: partitions[i], Reader: ref.Name})
			return err
		})
	}
	if err != nil {
		return nil, during("get the checkpoint in", ref.Stream, err)
	}
	return places, nil
}

func (c *Client) partitionsOf(ctx context.Context, ref ReaderRef) (streams []string, super bool, err error) {
	if err := checkName("a reader's Name", ref.Name); err != nil {
		return nil, false, err
	}
	return c.partitions(ctx, ref.Stream)
}

func (c *Client) place(ctx context.Context, store offsets.Store, key offsets.Key) (Place, error) {
	switch stored, err := checkpoint.Peek(ctx, store, key); {
	case err == nil:
		return c.placeAt(ctx, key.Stream, &stored)
	case errors.Is(err, offsets.ErrNoCheckpoint):
		return c.placeAt(ctx, key.Stream, nil)
	default:
		return Place{}, err
	}
}

func (c *Client) placeAt(ctx context.Context, stream string, stored *offsets.Checkpoint) (Place, error) {
	extent, err := c.extent(ctx, stream)
	return placeIn(extent, stored), err
}

func placeIn(extent Extent, stored *offsets.Checkpoint) Place {
	position := extent.First
	if stored != nil {
		position = max(position, checkpoint.PlaceOf(*stored).Position())
	}
	return Place{Extent: extent, Checkpoint: stored, Lag: extent.Next - min(position, extent.Next)}
}

// SetCheckpoint moves a reader to a position, backwards or forwards. A reader that is
// running gives way within two CommitIntervals: a group carries on from the new place, and
// any other reader stops with ErrFenced, to start there next time.
//
// With a store from outside package offsets, or a Memory, the reader finds out only at its
// next save, and a group stops too. If that store is no Swapper, stop the reader first.
func (c *Client) SetCheckpoint(ctx context.Context, ref ReaderRef, to Position) error {
	ctx = c.reporting(ctx, ref.Stream)
	partitions, super, err := c.partitionsOf(ctx, ref)
	var starts []offsets.Checkpoint
	if err == nil { // nothing moves unless the position is found in every partition
		starts, err = c.locate(ctx, partitions, super, to)
	}
	if err == nil {
		err = c.changeCheckpoints(ctx, ref, partitions, func(ctx context.Context, store offsets.Store, key offsets.Key) error {
			return store.Save(ctx, key, starts[slices.Index(partitions, key.Stream)])
		})
	}
	return during("set the checkpoint in", ref.Stream, err)
}

// DeleteCheckpoint makes a reader start from ReaderConfig.From again, and a running one
// gives way as for SetCheckpoint. It also works after the stream is deleted, for a super
// stream by naming each partition or its binding keys.
func (c *Client) DeleteCheckpoint(ctx context.Context, ref ReaderRef) error {
	ctx = c.reporting(ctx, ref.Stream)
	partitions, _, err := c.partitionsOf(ctx, ref)
	if errors.Is(err, ErrStreamNotFound) {
		c.warnIfKeysNeeded(ref.Stream, err)
		partitions, err = []string{ref.Stream}, nil
		if layout, given := c.layouts[ref.Stream]; given {
			partitions = superstream.Distinct(layout.Partitions())
		}
	}
	if err == nil {
		err = c.changeCheckpoints(ctx, ref, partitions, func(ctx context.Context, store offsets.Store, key offsets.Key) error {
			return store.Delete(ctx, key)
		})
	}
	return during("delete the checkpoint in", ref.Stream, err)
}

func (c *Client) changeCheckpoints(ctx context.Context, ref ReaderRef, partitions []string,
	change func(context.Context, offsets.Store, offsets.Key) error,
) error {
	store := c.storeOrDefault(ref.Store)
	return retry.Each(ctx, len(partitions), func(ctx context.Context, i int) error {
		key := offsets.Key{Stream: partitions[i], Reader: ref.Name}
		err := change(ctx, store, key)
		return cmp.Or(err, checkpoint.Release(ctx, store, key))
	})
}
