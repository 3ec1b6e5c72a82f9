// Package offsetstest checks that an [offsets.Store] keeps its contract. Every
// store in Runnel passes it, and a store of your own should too.
package offsetstest

import (
	"crypto/rand"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
)

// Fixture is a store under test.
type Fixture struct {
	Store offsets.Store
	// NewKey, if set, returns a key for reader in a new stream, another at each
	// call. It is for stores that need the stream to exist. Those are only given
	// reader names that a broker takes: 1 to 255 bytes of UTF-8 without NUL.
	NewKey func(t *testing.T, reader string) offsets.Key
	// OffsetOnly describes the broker's own tracking, which keeps nothing but
	// Next, and whose Delete fails with errors.ErrUnsupported.
	OffsetOnly bool
	// Whole describes a store that keeps every field of a checkpoint, as one does that stores
	// its JSON. Pipes and MaxCrashes need that. Otherwise the suite uses only Next,
	// Fingerprint, Passed and Since.
	Whole bool
}

// Run runs the suite, and the tests of each optional interface that the store
// has. Each subtest calls open once. The store need not be empty.
func Run(t *testing.T, open func(t *testing.T) Fixture) {
	t.Helper()
	run := func(name string, test func(*testing.T, Fixture)) {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
	run("Missing", testMissing)
	run("Save", testSave)
	run("Fields", testFields)
	run("Rewind", testRewind)
	run("Delete", testDelete)
	run("IndependentKeys", testIndependentKeys)
	run("OddKeys", testOddKeys)
	run("ConcurrentKeys", testConcurrentKeys)
	run("ConcurrentSaves", testConcurrentSaves)
	run("Cancelled", testCancelled)
	run("Optional", testOptional)
}

func (f Fixture) key(t *testing.T, reader string) offsets.Key {
	if f.NewKey != nil {
		return f.NewKey(t, reader)
	}
	return offsets.Key{Stream: "stream-" + rand.Text(), Reader: reader}
}

// kept returns the part of a checkpoint that the store promises to keep.
func (f Fixture) kept(checkpoint offsets.Checkpoint) offsets.Checkpoint {
	if f.OffsetOnly {
		return offsets.Checkpoint{Next: checkpoint.Next}
	}
	checkpoint.Since = checkpoint.Since.UTC()
	return checkpoint
}

func (f Fixture) save(t *testing.T, key offsets.Key, checkpoint offsets.Checkpoint) {
	t.Helper()
	require.NoError(t, f.Store.Save(t.Context(), key, checkpoint), "save %q", key)
}

func (f Fixture) requireHolds(t *testing.T, key offsets.Key, want offsets.Checkpoint) {
	t.Helper()
	got, err := f.Store.Load(t.Context(), key)
	require.NoError(t, err, "load %q", key)
	// Readers compare with ==, which is stricter about times than require.Equal.
	require.True(t, got == f.kept(want), "%q holds %#v, not %#v", key, got, f.kept(want))
}

func (f Fixture) requireMissing(t *testing.T, key offsets.Key) {
	t.Helper()
	got, err := f.Store.Load(t.Context(), key)
	require.ErrorIs(t, err, offsets.ErrNoCheckpoint, "load %q", key)
	require.Zero(t, got)
}

// at returns a checkpoint whose fields all follow from next, so that a mix of
// two saves shows.
func at(next uint64) offsets.Checkpoint {
	return offsets.Checkpoint{Next: next, Fingerprint: ^next, Passed: next + 1, Since: time.Unix(1_700_000_000+int64(next), 0).UTC()}
}

// extremes returns checkpoints that a store would damage if it kept numbers
// signed or in floating point, or kept a field from the save before.
func extremes() []offsets.Checkpoint {
	return []offsets.Checkpoint{
		{},
		at(1),
		{Next: 2},
		{Next: 3, Since: time.Unix(1_700_000_000, 0).In(time.FixedZone("", 3600))},
		{Next: 1 << 53, Fingerprint: 1},
		{Next: 1<<53 + 1, Fingerprint: 1},
		{Next: 1 << 63, Fingerprint: 1 << 63, Passed: 1<<63 + 1},
		{Next: math.MaxUint64, Fingerprint: math.MaxUint64, Passed: math.MaxUint64},
	}
}
