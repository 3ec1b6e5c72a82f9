package offsetstest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
)

func testOptional(t *testing.T, f Fixture) {
	if swapper, ok := f.Store.(offsets.Swapper); ok {
		t.Run("Swap", func(t *testing.T) { testSwap(t, f, swapper) })
		t.Run("SwapFences", func(t *testing.T) { testSwapFences(t, f, swapper) })
		t.Run("SwapRace", func(t *testing.T) { testSwapRace(t, f, swapper) })
	}
	if peeker, ok := f.Store.(offsets.Peeker); ok {
		t.Run("Peek", func(t *testing.T) { testPeek(t, f, peeker) })
	}
	if releaser, ok := f.Store.(offsets.Releaser); ok {
		t.Run("Release", func(t *testing.T) { testRelease(t, f, releaser) })
	}
}

func testSwap(t *testing.T, f Fixture, swapper offsets.Swapper) {
	move := offsets.Move{Key: f.key(t, "reader")}
	requireCancelled(t, swapper.Swap(cancelled(t), move))
	f.requireMissing(t, move.Key)
	for _, checkpoint := range append(extremes(), at(4), at(4)) {
		move.To = checkpoint
		require.NoError(t, swapper.Swap(t.Context(), move))
		require.NoError(t, swapper.Swap(t.Context(), move), "a move is safe to repeat")
		f.requireHolds(t, move.Key, checkpoint)
		move.From = &checkpoint
	}
}

func testSwapFences(t *testing.T, f Fixture, swapper offsets.Swapper) {
	key := f.key(t, "reader")
	requireFenced := func(from *offsets.Checkpoint) {
		t.Helper()
		require.ErrorIs(t, swapper.Swap(t.Context(), offsets.Move{Key: key, From: from, To: at(9)}), offsets.ErrFenced, "from %+v", from)
	}
	requireFenced(&offsets.Checkpoint{})
	requireFenced(new(at(9)))
	f.requireMissing(t, key)

	f.save(t, key, offsets.Checkpoint{})
	requireFenced(nil)

	held := offsets.Checkpoint{Next: 1 << 53}
	f.save(t, key, held)
	requireFenced(&offsets.Checkpoint{Next: held.Next + 1})
	if !f.OffsetOnly {
		requireFenced(&offsets.Checkpoint{Next: held.Next, Fingerprint: 1})
		requireFenced(&offsets.Checkpoint{Next: held.Next, Passed: 1})
		requireFenced(&offsets.Checkpoint{Next: held.Next, Since: time.Unix(1, 0).UTC()})
	}
	f.requireHolds(t, key, held)
}

func testSwapRace(t *testing.T, f Fixture, swapper offsets.Swapper) {
	key := f.key(t, "reader")
	var from *offsets.Checkpoint
	for round := range uint64(rounds) {
		winners := make(chan offsets.Checkpoint, writers)
		inParallel(func(writer uint64) {
			to := at(round*writers + writer)
			if err := swapper.Swap(t.Context(), offsets.Move{Key: key, From: from, To: to}); err != nil {
				assert.ErrorIs(t, err, offsets.ErrFenced)
				return
			}
			winners <- to
		})
		require.Len(t, winners, 1)
		from = new(<-winners)
		f.requireHolds(t, key, *from)
	}
}

func testPeek(t *testing.T, f Fixture, peeker offsets.Peeker) {
	key := f.key(t, "reader")
	_, err := peeker.Peek(t.Context(), key)
	require.ErrorIs(t, err, offsets.ErrNoCheckpoint)
	_, err = peeker.Peek(cancelled(t), key)
	requireCancelled(t, err)

	const peekTimeout, pollInterval = 10 * time.Second, 10 * time.Millisecond // Peek may trail, but must get there
	requireSeen := func(want offsets.Checkpoint, wantErr error) {
		t.Helper()
		require.Eventually(t, func() bool {
			got, err := peeker.Peek(t.Context(), key)
			return got == want && errors.Is(err, wantErr)
		}, peekTimeout, pollInterval, "Peek never gave %+v, %v", want, wantErr)
	}
	f.save(t, key, at(5))
	requireSeen(f.kept(at(5)), nil)
	f.requireHolds(t, key, at(5))
	requireSeen(f.kept(at(5)), nil) // What Load wrote must not hide it.
	if !f.OffsetOnly {
		require.NoError(t, f.Store.Delete(t.Context(), key))
		requireSeen(offsets.Checkpoint{}, offsets.ErrNoCheckpoint)
	}
}

func testRelease(t *testing.T, f Fixture, releaser offsets.Releaser) {
	key := f.key(t, "reader")
	require.NoError(t, releaser.Release(t.Context(), key), "the key was never used")
	f.requireMissing(t, key)
	for next := range uint64(3) {
		f.save(t, key, at(next))
		require.NoError(t, releaser.Release(t.Context(), key))
		f.requireHolds(t, key, at(next))
	}
}
