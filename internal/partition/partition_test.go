package partition

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

func activated(t *testing.T, store offsets.Store, until cursor.Kind) *Partition {
	p := New(Config{
		Cursor: cursor.Config{
			Transport: streamtest.New(t, streamtest.Texts("a", "b", "c", "d", "e")...), Link: transport.SubscriptionConfig{Stream: "s"},
			From: cursor.Position{Kind: cursor.AtFirst}, Until: cursor.Position{Kind: until},
			Selects: func(m *transport.Message) bool { return m.Offset != 4 },
		},
		Store: store, Name: "r", CommitEvery: 2, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, p.Activate(t.Context()))
	return p
}

func TestTheCheckpointFollowsByCountAndPassesWhatIsFilteredOut(t *testing.T) {
	store := new(offsets.Memory)
	saved := func() uint64 {
		stored, err := store.Load(t.Context(), offsets.Key{Stream: "s", Reader: "r"})
		require.NoError(t, err)
		return stored.Next
	}
	p := activated(t, store, cursor.AtEnd)
	var seen []uint64
	err := p.Consume(t.Context(), func() error {
		err := p.Await(t.Context(), false)
		p.Each(t.Context(), func(*transport.Message) bool { seen = append(seen, saved()); return true })
		return err
	})
	assert.ErrorIs(t, err, cursor.ErrAtStop)
	assert.Equal(t, []uint64{0, 0, 2, 2}, seen)
	require.NoError(t, p.Close(t.Context(), true))
	assert.EqualValues(t, 5, saved())
}

func TestABatchEndsAtItsFirstLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := activated(t, nil, cursor.Unset)
		for _, limit := range []struct{ messages, bytes, want int }{{2, 9, 2}, {9, 3, 3}, {9, 9, 4}} {
			batch, err := p.AwaitBatch(t.Context(), limit.messages, limit.bytes, time.Second)
			require.NoError(t, err)
			assert.Len(t, batch, limit.want)
		}
	})
}

func TestAPlaceThatWasKeptSurvivesUnlessAnotherMemberMovedOn(t *testing.T) {
	for _, moved := range []bool{false, true} {
		store := new(offsets.Memory)
		p, want := activated(t, store, cursor.Unset), "b"
		require.NoError(t, p.Await(t.Context(), false))
		p.Advance(1)
		require.NoError(t, p.Deactivate(t.Context(), true))
		if moved {
			want = "d"
			require.NoError(t, store.Save(t.Context(), offsets.Key{Stream: "s", Reader: "r"}, offsets.Checkpoint{Next: 3}))
		}
		require.NoError(t, p.Activate(t.Context()))
		require.NoError(t, p.Await(context.Background(), false))
		assert.Equal(t, want, string(p.Pending()[0].Body))
	}
}
