package offsets

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/sidestream"
)

// Fencing returns a store in the form that one reader, or one change by hand, should use.
// For a Stream that is its method Fencing. A File or a Server becomes a Claimer whose Save
// and Delete fence those who have claimed the key. Any other store is returned as it is.
//
// Package streams does this by itself. A store that wraps one of those three fences only if
// it passes Swap, Claim and Check on to this result.
func Fencing(store Store) Store {
	switch store := store.(type) {
	case *Stream:
		return store.Fencing()
	case *File, *Server:
		return &withNotices{Store: store}
	}
	return store
}

// Fencing returns the store as one that compares and sets. It is also a [Checker].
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
	refusal := s.refusal(k, move)
	err := k.cell.Update(ctx, func(held sidestream.Value) (any, error) { return move.To, refusal(held) })
	if err == nil {
		s.noteSaved(ctx, move.Key, k, move.To)
	}
	return explain(err)
}

// Check implements [Checker].
func (s fencingStream) Check(ctx context.Context, key Key, held Checkpoint) error {
	k := s.use(key)
	refusal := s.refusal(k, Move{From: &held, To: held})
	value, err := k.cell.Watch(ctx)
	if err == nil && refusal(value) != nil { // a replica may trail, so make sure
		err = k.cell.Update(ctx, func(held sidestream.Value) (any, error) { return nil, refusal(held) })
	}
	return explain(err)
}

// refusal returns a function that says why a move cannot be made from a value, or nil.
func (s fencingStream) refusal(k *streamKey, move Move) func(sidestream.Value) error {
	s.mu.Lock()
	claimed, saved := k.claimed, k.saved
	s.mu.Unlock()
	return func(held sidestream.Value) error {
		stored, err := decode(held.JSON)
		found := err == nil
		switch {
		case !found && !errors.Is(err, ErrNoCheckpoint):
			return err
		case !found && move.From == nil:
		case held.Erased: // a reader that is running still knows its place
		case held.JSON == nil && saved != nil && *saved == *move.From: // someone deleted the checkpoint's stream
		case !found, claimed && !held.Ours:
			return ErrFenced
		case stored != move.To.inUTC() && (move.From == nil || stored != move.From.inUTC()):
			return ErrFenced
		}
		return nil
	}
}
