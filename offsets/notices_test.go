package offsets

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

// interleaved runs a function once, before its next write of a checkpoint itself.
type interleaved struct {
	Store
	before func() error
}

func (s *interleaved) Save(ctx context.Context, key Key, checkpoint Checkpoint) error {
	if before := s.before; before != nil && key == noticedKey {
		s.before = nil
		if err := before(); err != nil {
			return err
		}
	}
	return s.Store.Save(ctx, key, checkpoint)
}

var noticedKey = Key{Stream: "s", Reader: "r"}

func TestASaveThatCrossesAChangeByHandPutsItBack(t *testing.T) {
	ctx, set := t.Context(), Checkpoint{Next: 2, Index: 3, Note: "note"}
	for _, deletes := range []bool{false, true} {
		files := NewFile(t.TempDir())
		require.NoError(t, files.Save(ctx, noticedKey, Checkpoint{Next: 5}))
		reader := &withNotices{Store: &interleaved{files, func() error {
			if deletes {
				return Fencing(files).Delete(ctx, noticedKey)
			}
			return Fencing(files).Save(ctx, noticedKey, set)
		}}}
		from, err := reader.Claim(ctx, noticedKey)
		require.NoError(t, err)
		require.ErrorIs(t, reader.Swap(ctx, Move{noticedKey, &from, Checkpoint{Next: 9}}), ErrFenced)
		if held, err := files.Load(ctx, noticedKey); deletes {
			require.ErrorIs(t, err, ErrNoCheckpoint)
		} else {
			require.Equal(t, set, held)
		}
	}
}

func TestAReaderThatStartsDuringAChangeByHandFinishesIt(t *testing.T) {
	ctx, files, killed := t.Context(), NewFile(t.TempDir()), errors.New("killed")
	require.NoError(t, files.Save(ctx, noticedKey, Checkpoint{Next: 5}))
	operator := &withNotices{Store: &interleaved{files, func() error { return killed }}}
	require.ErrorIs(t, operator.Save(ctx, noticedKey, Checkpoint{Next: 2}), killed)
	for _, want := range []uint64{2, 3} { // and only once
		reader := &withNotices{Store: files}
		from, err := reader.Claim(ctx, noticedKey)
		require.NoError(t, err)
		require.Equal(t, want, from.Next)
		require.NoError(t, reader.Swap(ctx, Move{noticedKey, &from, Checkpoint{Next: want + 1}}))
	}
}

func TestASwapByHandFailsIfTheReaderHasMovedOn(t *testing.T) {
	ctx, files := t.Context(), NewFile(t.TempDir())
	require.NoError(t, files.Save(ctx, noticedKey, Checkpoint{Next: 5}))
	operator := &withNotices{Store: files}
	require.ErrorIs(t, operator.Swap(ctx, Move{noticedKey, &Checkpoint{Next: 2}, Checkpoint{Next: 3}}), ErrFenced)
	require.NoError(t, operator.Swap(ctx, Move{noticedKey, &Checkpoint{Next: 5}, Checkpoint{Next: 6}}))
}
