package partition

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/amqp10"
	"github.com/runnel/runnel/internal/compress"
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
		p.Each(t.Context(), 9, func(*transport.Message) bool { seen = append(seen, saved()); return true })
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

// bundleOf returns a compressed bundle of equal records.
func bundleOf(t *testing.T, count int, record []byte) transport.Message {
	records := bytes.Repeat(append(binary.BigEndian.AppendUint32(nil, uint32(len(record))), record...), count)
	stored, err := new(compress.Compressor).Append(nil, transport.Zstd, records)
	require.NoError(t, err)
	body := binary.BigEndian.AppendUint16([]byte{0xc0}, uint16(count))
	body = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(body, uint32(len(records))), uint32(len(stored)))
	return transport.Message{Body: append(body, stored...), Headers: map[string]any{"x-runnel-bundle": "v1"}}
}

func reading(t *testing.T, backend transport.Transport) *Partition {
	p := New(Config{Cursor: cursor.Config{Transport: backend, Link: transport.SubscriptionConfig{Stream: "s"}, From: cursor.Position{Kind: cursor.AtFirst}}})
	require.NoError(t, p.Activate(t.Context()))
	return p
}

func TestABatchOfSmallBodiesCannotKeepManyLargeBundlesAlive(t *testing.T) {
	const padding = 3 << 20
	footer := append(binary.BigEndian.AppendUint32([]byte{0, 0x53, 0x78, 0xb0}, padding), make([]byte, padding)...)
	padded := bundleOf(t, 1, append(amqp10.Append(nil, &transport.Message{Body: []byte("a")}), footer...))
	p := reading(t, streamtest.New(t, slices.Repeat([]transport.Message{padded}, 40)...))
	batch, err := p.AwaitBatch(t.Context(), 40, 1<<20, time.Hour)
	require.NoError(t, err)
	assert.Equal(t, maxBatchOverhead/padding+2, len(batch))
}

func TestABundleOfManyHeadersIsDecodedALittleAtATime(t *testing.T) {
	headers := map[string]any{}
	for i := range 2000 {
		headers[strconv.Itoa(i)] = nil
	}
	p := reading(t, streamtest.New(t, bundleOf(t, 100, amqp10.Append(nil, &transport.Message{Headers: headers}))))
	for index := 0; index < 100; p.Advance(len(p.Pending())) {
		require.NoError(t, p.Await(t.Context(), true))
		require.Less(t, len(p.Pending()), 20)
		for _, m := range p.Pending() {
			require.Equal(t, []int{index, len(headers)}, []int{m.Index, len(m.Headers)})
			index++
		}
	}
}

func TestAnIdleReaderDoesNotFetchTheLastChunkAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &streamtest.Counting{Transport: streamtest.New(t, streamtest.Texts("a")...)}
		p := reading(t, backend)
		require.NoError(t, p.Await(t.Context(), false))
		p.Advance(1)
		idle, stop := context.WithTimeout(t.Context(), time.Hour+time.Second) // between two checks
		defer stop()
		require.ErrorIs(t, p.Consume(idle, func() error { return p.Await(idle, false) }), context.DeadlineExceeded)
		assert.Zero(t, backend.Ends.Load())

		for range 10 {
			assert.Zero(t, p.Stats(t.Context()).Lag)
			time.Sleep(endMaxAge)
		}
		assert.EqualValues(t, 2, backend.Ends.Load())
		streamtest.Append(t, backend, "s", streamtest.Texts("b")...)
		assert.EqualValues(t, 1, p.Stats(t.Context()).Lag)
	})
}
