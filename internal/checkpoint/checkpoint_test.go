package checkpoint

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

var key = offsets.Key{Stream: "s", Reader: "r"}

func at(next uint64) Place { return Place{Mark: scan.Mark{Next: next}} }

// threePending returns a keeper whose messages at 0, 1 and 2 are unhandled.
func threePending(t *testing.T, store offsets.Store, manual bool) (*Keeper, *Progress) {
	progress := new(Progress)
	k := NewKeeper(store, key, progress, manual)
	require.NoError(t, k.SaveStart(t.Context(), offsets.Checkpoint{}))
	progress.SetActive(true)
	progress.Extend(Fetched{Places: []Place{at(1), at(2), at(3)}, After: at(3), Incomplete: 3})
	return k, progress
}

func next(t *testing.T, store offsets.Store) uint64 {
	stored, err := Peek(t.Context(), store, key)
	require.NoError(t, err)
	return stored.Next
}

func TestASaveCoversWhatIsHandledAndACommitWhatIsNamed(t *testing.T) {
	for manual, afterSave := range map[bool]uint64{false: 1, true: 0} {
		store := new(offsets.Memory)
		k, progress := threePending(t, store, manual)
		progress.Advance(1)
		require.NoError(t, k.Save(t.Context()))
		assert.Equal(t, afterSave, next(t, store))
		require.NoError(t, k.Commit(t.Context(), &transport.Message{Offset: 1}))
		require.NoError(t, k.Commit(t.Context(), &transport.Message{Offset: 0}))
		assert.EqualValues(t, 2, next(t, store), "a checkpoint never goes back")
		assert.ErrorIs(t, k.Commit(t.Context(), &transport.Message{Offset: 3}), transport.ErrInvalidConfig)
	}
}

// lostReply stores, and then fails once.
type lostReply struct {
	offsets.Memory
	armed bool
}

func (s *lostReply) Swap(ctx context.Context, move offsets.Move) error {
	err := s.Memory.Swap(ctx, move)
	if s.armed {
		s.armed, err = false, transport.ErrUnavailable
	}
	return err
}

func TestASaveInDoubtDoesNotFenceItsOwnKeeper(t *testing.T) {
	store := new(lostReply)
	k, progress := threePending(t, store, false)
	store.armed = true
	progress.Advance(1)
	require.ErrorIs(t, k.Save(t.Context()), transport.ErrUnavailable)
	progress.Advance(1)
	require.NoError(t, k.Save(t.Context()))
	assert.EqualValues(t, 2, next(t, store))
}

func TestAKeeperThatLostItsPlaceIsFenced(t *testing.T) {
	store := new(offsets.Memory)
	k, progress := threePending(t, store, false)
	progress.Advance(1)
	progress.SetActive(false)
	assert.ErrorIs(t, k.Save(t.Context()), offsets.ErrFenced)

	progress.SetActive(true)
	require.NoError(t, store.Save(t.Context(), key, offsets.Checkpoint{Next: 9}))
	assert.ErrorIs(t, k.Save(t.Context()), offsets.ErrFenced)
	assert.EqualValues(t, 9, next(t, store))
}

func TestACheckpointStaysAtTheStartOfAnUnhandledSplitMessage(t *testing.T) {
	var p Progress
	p.Reset(offsets.Checkpoint{Next: 10}, false)
	// Parts at 10 and 12, a plain message at 11, and another's first part at 13.
	p.Extend(Fetched{Places: []Place{at(12), at(13)}, After: at(14), Incomplete: 13, Spans: []scan.Span{{First: 10, Last: 12}}})
	for _, want := range []offsets.Checkpoint{{Next: 10}, {Next: 10, Passed: 12}, {Next: 13, Passed: 14}} {
		assert.Equal(t, want, p.checkpoint(Place{}, true))
		p.Advance(1)
	}
}
