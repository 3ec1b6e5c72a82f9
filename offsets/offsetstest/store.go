package offsetstest

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

const (
	writers = 6
	rounds  = 10
)

func testMissing(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	f.requireMissing(t, key)
	f.requireMissing(t, key) // A load that writes must not leave a checkpoint.
}

func testSave(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	for _, checkpoint := range extremes() {
		f.save(t, key, checkpoint)
		f.requireHolds(t, key, checkpoint)
	}
}

// testFields has checkpoints that differ in one field alone.
func testFields(t *testing.T, f Fixture) {
	key, plain := f.key(t, "reader"), offsets.Checkpoint{Next: 5}
	variants := []offsets.Checkpoint{{Next: 5, Fingerprint: 1}, {Next: 5, Passed: 6}}
	if f.Whole {
		variants = append(variants,
			offsets.Checkpoint{Next: 5, Index: math.MaxUint16}, offsets.Checkpoint{Next: 5, Ahead: strings.Repeat("A-_", 10_000)},
			offsets.Checkpoint{Next: 5, Note: `it's "a" note`},
			offsets.Checkpoint{Next: 5, Crashes: offsets.Crashes{Starts: 1, Offset: math.MaxInt64, Index: 2, Calls: 3}})
	}
	for _, held := range variants {
		f.save(t, key, held)
		f.requireHolds(t, key, held)
		if swapper, swaps := f.Store.(offsets.Swapper); swaps && !f.OffsetOnly {
			require.ErrorIs(t, swapper.Swap(t.Context(), offsets.Move{Key: key, From: &plain, To: at(9)}), offsets.ErrFenced)
			require.NoError(t, swapper.Swap(t.Context(), offsets.Move{Key: key, From: &held, To: plain}))
			f.requireHolds(t, key, plain)
		}
	}
}

func testRewind(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	for _, checkpoint := range []offsets.Checkpoint{at(100), at(100), at(7), {Next: 1}, {}, at(3)} {
		f.save(t, key, checkpoint)
		f.requireHolds(t, key, checkpoint)
	}
}

func testDelete(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	if f.OffsetOnly {
		f.save(t, key, at(5))
		require.ErrorIs(t, f.Store.Delete(t.Context(), key), errors.ErrUnsupported)
		f.requireHolds(t, key, at(5))
		return
	}
	require.NoError(t, f.Store.Delete(t.Context(), key), "nothing was ever saved")
	f.save(t, key, at(5))
	for range 2 {
		require.NoError(t, f.Store.Delete(t.Context(), key))
		f.requireMissing(t, key)
	}
	f.save(t, key, at(2))
	f.requireHolds(t, key, at(2))
}

func testIndependentKeys(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	otherReader := offsets.Key{Stream: key.Stream, Reader: "other"}
	otherStream := f.key(t, "reader")
	requireDistinct(t, f, []offsets.Key{key, otherReader, otherStream})
	if !f.OffsetOnly {
		require.NoError(t, f.Store.Delete(t.Context(), key))
		f.requireHolds(t, otherReader, at(2))
		f.requireHolds(t, otherStream, at(3))
	}
}

func testOddKeys(t *testing.T, f Fixture) {
	long := strings.Repeat("n", 254)
	names := []string{
		"name", "Name", "name ", "name.", "a/b", `a\b`, "a_b", "a b", "a+b", "a%2Fb", "..", "../up", "CON",
		`it's "so"; --`, "*?<>|{}$1", "two\nlines", "\u00e9", "e\u0301", "日本語", long + "1", long + "2",
	}
	if f.NewKey == nil {
		names = append(names, "", "\x00", "%00", "\xff", "\xfe", "%FF", "\ufffd")
	}
	stream := f.key(t, "reader").Stream
	var keys []offsets.Key
	for _, name := range names {
		keys = append(keys, offsets.Key{Stream: stream, Reader: name})
	}
	if f.NewKey == nil {
		keys = append(keys, oddStreamKeys(names)...)
	}
	requireDistinct(t, f, keys)
}

// oddStreamKeys includes pairs that would collide if a store joined the two names.
func oddStreamKeys(names []string) []offsets.Key {
	unique := rand.Text()
	var keys []offsets.Key
	for _, name := range names {
		keys = append(keys, offsets.Key{Stream: name, Reader: unique})
	}
	for _, separator := range []string{"", ":", "/", ".", "-", "_", "\x00"} {
		keys = append(keys,
			offsets.Key{Stream: unique + separator + "b", Reader: "c"},
			offsets.Key{Stream: unique, Reader: "b" + separator + "c"})
	}
	return keys
}

// requireDistinct leaves keys[i] at i+1.
func requireDistinct(t *testing.T, f Fixture, keys []offsets.Key) {
	t.Helper()
	for i, key := range keys {
		f.requireMissing(t, key)
		f.save(t, key, at(uint64(i+1)))
	}
	for i, key := range keys {
		f.requireHolds(t, key, at(uint64(i+1)))
	}
}

func testConcurrentKeys(t *testing.T, f Fixture) {
	stream := f.key(t, "reader").Stream
	inParallel(func(writer uint64) {
		key := offsets.Key{Stream: stream, Reader: "reader-" + strconv.FormatUint(writer, 10)}
		for round := range uint64(rounds) {
			want := at(writer*rounds + round)
			got, err := saveAndLoad(t.Context(), f.Store, key, want)
			if !assert.NoError(t, err) || !assert.Equal(t, f.kept(want), got) {
				return
			}
		}
	})
}

func testConcurrentSaves(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	inParallel(func(writer uint64) {
		for round := range uint64(rounds) {
			got, err := saveAndLoad(t.Context(), f.Store, key, at(writer*rounds+round))
			if !assert.NoError(t, err) || !assert.Equal(t, f.kept(at(got.Next)), got, "a torn record") {
				return
			}
		}
	})
	got, err := f.Store.Load(t.Context(), key)
	require.NoError(t, err)
	assert.EqualValues(t, rounds-1, got.Next%rounds, "some writer's last save must win")
}

func saveAndLoad(ctx context.Context, store offsets.Store, key offsets.Key, checkpoint offsets.Checkpoint) (offsets.Checkpoint, error) {
	if err := store.Save(ctx, key, checkpoint); err != nil {
		return offsets.Checkpoint{}, err
	}
	return store.Load(ctx, key)
}

func inParallel(work func(writer uint64)) {
	var group sync.WaitGroup
	for writer := range uint64(writers) {
		group.Go(func() { work(writer) })
	}
	group.Wait()
}

func testCancelled(t *testing.T, f Fixture) {
	key := f.key(t, "reader")
	f.save(t, key, at(1))
	ctx := cancelled(t)
	_, err := f.Store.Load(ctx, key)
	requireCancelled(t, err)
	requireCancelled(t, f.Store.Save(ctx, key, at(2)))
	if !f.OffsetOnly {
		requireCancelled(t, f.Store.Delete(ctx, key))
	}
	f.requireHolds(t, key, at(1))
}

func cancelled(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func requireCancelled(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, err, transport.ErrUnavailable, "a reader would try again")
}
