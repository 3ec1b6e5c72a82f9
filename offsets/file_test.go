package offsets_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/offsetstest"
	"github.com/runnel/runnel/transport"
)

// Users' checkpoints are found by this name, so it must never change.
const goldenFileName = "events_eu-billing-71318fe6b95c8dffa632ab81698ace50ff99e29947d9df9f64677d27b5ff0d4f.json"

func goldenFileKey() offsets.Key { return offsets.Key{Stream: "Events.EU", Reader: "billing"} }

func TestFile(t *testing.T) {
	offsetstest.Run(t, func(t *testing.T) offsetstest.Fixture {
		dir := filepath.Join(t.TempDir(), "not", "yet")
		t.Cleanup(func() {
			paths, err := filepath.Glob(filepath.Join(dir, "*"))
			require.NoError(t, err)
			for _, path := range paths {
				assert.Regexp(t, `^[a-z0-9_]{0,24}-[a-z0-9_]{0,24}-[0-9a-f]{64}\.json$`, filepath.Base(path))
			}
		})
		return offsetstest.Fixture{Store: offsets.NewFile(dir), Whole: true}
	})
}

func TestFileFormat(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, offsets.NewFile(dir).Save(t.Context(), goldenFileKey(), offsets.Checkpoint{Next: 42}))
	data, err := os.ReadFile(filepath.Join(dir, goldenFileName))
	require.NoError(t, err)
	assert.Equal(t, `{"v":1,"next":42}`+"\n", string(data))
}

func TestFileNamesADamagedFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, goldenFileName), nil, 0o600))
	store := offsets.NewFile(dir)
	_, err := store.Load(t.Context(), goldenFileKey())
	require.ErrorIs(t, err, offsets.ErrBadRecord)
	assert.ErrorContains(t, err, goldenFileName)

	require.NoError(t, store.Save(t.Context(), goldenFileKey(), offsets.Checkpoint{Next: 1}))
	_, err = store.Load(t.Context(), goldenFileKey())
	assert.NoError(t, err)
}

func TestFileFailureIsPermanentAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, goldenFileName), 0o700))
	store := offsets.NewFile(dir)
	err := store.Save(t.Context(), goldenFileKey(), offsets.Checkpoint{})
	require.Error(t, err)
	assert.NotErrorIs(t, err, transport.ErrUnavailable)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)

	_, err = store.Load(t.Context(), goldenFileKey())
	require.Error(t, err)
	assert.NotErrorIs(t, err, offsets.ErrNoCheckpoint, "a reader would start over")
}

func ExampleNewFile() {
	dir, err := os.MkdirTemp("", "checkpoints")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()
	key := offsets.Key{Stream: "events", Reader: "billing"}

	if err := offsets.NewFile(dir).Save(ctx, key, offsets.Checkpoint{Next: 42}); err != nil {
		panic(err)
	}
	checkpoint, err := offsets.NewFile(dir).Load(ctx, key)
	fmt.Println(checkpoint.Next, err)
	// Output: 42 <nil>
}
