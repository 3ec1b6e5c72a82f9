package offsets

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/sidestream"
)

// Fencing returns the store as one that compares and sets. A reader does this by itself
// with a Stream. A store that wraps a Stream fences only if it passes Swap and Claim
// on to this result.
func (s *Stream) Fencing() Claimer { return fencingStream{s} }

// fencingStream is a type of its own, so that a reader still calls the Save of a store
// that embeds a Stream.
type fencingStream struct{ *Stream }

// Claim implements [Claimer].
func (s fencingStream) Claim(ctx context.Context, key Key) (Checkpoint, error) {
	k := s.use(key)
	s.mu.Lock()
	k.claimed = true
	s.mu.Unlock()
	return s.rewrite(ctx, key)
}

// Swap implements [Swapper].
func (s fencingStream) Swap(ctx context.Context, move Move) error {
	k := s.use(move.Key)
	s.mu.Lock()
	claimed, saved := k.claimed, k.saved
	s.mu.Unlock()
	err := k.cell.Update(ctx, func(held sidestream.Value) (any, error) {
		stored, err := decode(held.JSON)
		found := err == nil
		switch {
		case !found && !errors.Is(err, ErrNoCheckpoint):
			return nil, err
		case !found && move.From == nil:
		case held.Erased: // a reader that is running still knows its place
		case held.JSON == nil && saved != nil && *saved == *move.From: // someone deleted the checkpoint's stream
		case !found, claimed && !held.Ours:
			return nil, ErrFenced
		case stored != move.To.inUTC() && (move.From == nil || stored != move.From.inUTC()):
			return nil, ErrFenced
		}
		return move.To, nil
	})
	if err == nil {
		s.noteSaved(ctx, move.Key, k, move.To)
	}
	return explain(err)
}
