package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// Outcome is what became of a reader's place. Of its partitions, the highest counts.
type Outcome int

// The outcomes.
const (
	// NoPlace is a reader without a checkpoint in the source.
	NoPlace Outcome = iota
	// Carried is a reader that goes on in the destination just where it was in the source.
	Carried
	// Left is a reader that has a place of its own in the destination, and no earlier one.
	Left
	// Expired is Carried, but retention may have removed messages that it has not handled.
	Expired
	// AheadOfCopy is a reader that has handled messages which are yet to be copied.
	AheadOfCopy
	// LeftBehind is Left, at an earlier place.
	LeftBehind
)

// CheckCarry refuses a copy in which a reader's place would have no counterpart.
func (c *Copy) CheckCarry() error {
	if len(c.pairs) > 1 && c.pairs[0].to == c.pairs[1].to {
		return refuse(streams.ErrInvalidConfig, "readers' places in %d partitions cannot be carried to the one stream %q", len(c.pairs), c.To.Stream)
	}
	return nil
}

// HasPlace reports whether a reader has a checkpoint in the source.
func (c *Copy) HasPlace(ctx context.Context, reader streams.ReaderRef) (bool, error) {
	found := make([]bool, len(c.pairs))
	err := retry.Each(ctx, len(c.pairs), func(ctx context.Context, i int) error {
		_, err := c.placeOf(ctx, reader, c.pairs[i])
		if found[i] = err == nil; errors.Is(err, offsets.ErrNoCheckpoint) {
			return nil
		}
		return err
	})
	return slices.Contains(found, true), err
}

func (c *Copy) placeOf(ctx context.Context, reader streams.ReaderRef, p *pair) (offsets.Checkpoint, error) {
	store := reader.Store
	if store == nil {
		store = offsets.NewStream(c.From.Client.Transport())
	}
	return checkpoint.Peek(ctx, store, offsets.Key{Stream: p.from, Reader: reader.Name})
}

// Carry gives a reader of the source its place in the destination's default store. It may
// run beside the copy, but not beside itself.
func (c *Copy) Carry(ctx context.Context, reader streams.ReaderRef) (Outcome, error) {
	outcomes := make([]Outcome, len(c.pairs))
	err := retry.Each(ctx, len(c.pairs), func(ctx context.Context, i int) (err error) {
		outcomes[i], err = c.carry(ctx, reader, c.pairs[i])
		return err
	})
	if err != nil {
		return NoPlace, fmt.Errorf("carry the place of %q over: %w", reader.Name, err)
	}
	return slices.Max(outcomes), nil
}

// carried spares the search for a reader that has not moved.
type carried struct {
	from    offsets.Checkpoint
	outcome Outcome
}

func (c *Copy) carry(ctx context.Context, reader streams.ReaderRef, p *pair) (Outcome, error) {
	from, err := c.placeOf(ctx, reader, p)
	if errors.Is(err, offsets.ErrNoCheckpoint) {
		return NoPlace, nil
	}
	if last, known := p.carried[reader.Name]; err != nil || known && last.from == from {
		return last.outcome, err
	}
	place, err := c.pin(ctx, p, from)
	if err != nil {
		return NoPlace, err
	}
	// Asked before the search, which then finds at least what this vouches for.
	own, err := checkpoint.Peek(ctx, c.store(), offsets.Key{Stream: p.from, Reader: c.Name})
	if err != nil && !errors.Is(err, offsets.ErrNoCheckpoint) {
		return NoPlace, err
	}
	ahead, err := c.isAheadOfCopy(ctx, p, place, own)
	if err != nil {
		return NoPlace, err
	}
	to, expired, err := c.translate(ctx, p, place, own)
	if err != nil {
		return NoPlace, err
	}
	outcome, err := c.save(ctx, offsets.Key{Stream: p.to, Reader: reader.Name}, to)
	switch {
	case err != nil:
		return NoPlace, err
	case outcome != Carried:
	case ahead:
		return AheadOfCopy, nil
	case expired:
		outcome = Expired
	}
	p.carried[reader.Name] = carried{from, outcome}
	return outcome, nil
}

// pin checks that a checkpoint belongs to the source as it is now, and turns a time into an offset.
func (c *Copy) pin(ctx context.Context, p *pair, place offsets.Checkpoint) (offsets.Checkpoint, error) {
	t := c.From.Client.Transport()
	if !place.Since.IsZero() {
		return cursor.Locate(ctx, t, p.from, cursor.Position{Kind: cursor.AtTime, Time: place.Since})
	}
	recreated, err := scan.Recreated(ctx, t, p.from, checkpoint.PlaceOf(place).Mark)
	if recreated {
		err = fmt.Errorf("its checkpoint in %q: %w", p.from, streams.ErrRecreated)
	}
	return place, err
}

func (c *Copy) isAheadOfCopy(ctx context.Context, p *pair, place, own offsets.Checkpoint) (bool, error) {
	if !precedes(own, place) {
		return false, nil
	}
	// A place can be set past the end.
	end, err := c.From.Client.Transport().End(ctx, p.from)
	return checkpoint.PlaceOf(own).Position() < end.Next, err
}

func precedes(a, b offsets.Checkpoint) bool { return nextAt(a).precedes(nextAt(b)) }

// save marks the checkpoint with the copy's name. A reader that runs drops the mark, and
// its place is then its own.
func (c *Copy) save(ctx context.Context, key offsets.Key, to offsets.Checkpoint) (Outcome, error) {
	store := offsets.NewStream(c.To.Client.Transport())
	defer store.Release(ctx, key) //nolint:errcheck // it cannot fail
	to.Note = c.Name
	for {
		move := offsets.Move{Key: key, To: to}
		switch held, err := store.Load(ctx, key); {
		case errors.Is(err, offsets.ErrNoCheckpoint):
		case err != nil:
			return NoPlace, err
		case held == to:
			return Carried, nil
		case held.Note == c.Name:
			move.From = &held
		case precedes(held, to):
			return LeftBehind, nil
		default:
			return Left, nil
		}
		if err := store.Fencing().Swap(ctx, move); !errors.Is(err, offsets.ErrFenced) {
			return Carried, err
		}
	}
}
