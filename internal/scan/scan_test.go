package scan

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// Checkpoints and sequence records hold these values.
func TestFingerprintsNeverChange(t *testing.T) {
	assert.Equal(t, uint64(0x8000000000000000), Fingerprint(&transport.Message{}))
	assert.Equal(t, uint64(0xd7164f2fe3069283), Fingerprint(&transport.Message{Body: []byte("123456789"), Sequence: 7, Key: "k"}))
	assert.Equal(t, uint64(0xb81272a854222fa2), Fingerprint(&transport.Message{Body: bytes.Repeat([]byte("abc"), 1000)}))
	assert.Equal(t, uint64(AnyMessage), Fingerprint(&transport.Message{Body: []byte("x"), Partial: true}))
}

// counted has a stream "s" in which each message's Sequence is its offset plus 1.
func counted(t *testing.T, n int) transport.Transport {
	broker := memory.New()
	t.Cleanup(func() { broker.Close() })
	require.NoError(t, broker.Declare(t.Context(), transport.Declaration{Name: "s"}))
	link, err := broker.OpenPublisher(t.Context(), transport.PublisherConfig{Stream: "s"})
	require.NoError(t, err)
	for i := range n {
		batch := link.NewBatch()
		batch.Append(transport.Message{Sequence: uint64(i + 1)})
		require.NoError(t, link.Send(t.Context(), batch))
	}
	return broker
}

func TestBackwardVisitsGrowingRangesDownToTheFloor(t *testing.T) {
	var ranges [][]uint64
	var current []uint64
	err := Backward(t.Context(), counted(t, 10), "s", 2, 9, 1,
		func(m *transport.Message) { current = append(current, m.Offset) },
		func() bool { ranges, current = append(ranges, current), nil; return false })
	require.NoError(t, err)
	assert.Equal(t, [][]uint64{{8}, {4, 5, 6, 7}, {2, 3}}, ranges)
}

func TestRecreated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := counted(t, 3)
		for mark, want := range map[Mark]bool{
			After(&transport.Message{Offset: 1, Sequence: 2}): false,
			After(&transport.Message{Offset: 1, Sequence: 9}): true,
			{Next: 2, Fingerprint: AnyMessage}:                false,
			{Next: 4, Fingerprint: AnyMessage}:                true,
			{Next: 4}:                                         false,
		} {
			got, err := Recreated(t.Context(), broker, "s", mark)
			require.NoError(t, err)
			assert.Equal(t, want, got, mark)
		}
	})
}

// leaderless is a replica whose leader is on a drained node.
type leaderless struct{ transport.Transport }

func (l leaderless) End(ctx context.Context, stream string) (transport.End, error) {
	end, err := l.Transport.End(ctx, stream)
	end.Exact, end.LeaderHidden = false, true
	return end, err
}

func TestAShortReplicaIsNoNewStreamWhileTheLeaderIsHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recreated, err := Recreated(t.Context(), leaderless{counted(t, 3)}, "s", Mark{Next: 4, Fingerprint: AnyMessage})
		assert.ErrorIs(t, err, ErrUnserved)
		assert.False(t, recreated)
	})
}
