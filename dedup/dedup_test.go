package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

func ExampleFilter() {
	var filter dedup.Filter
	for _, sequence := range []uint64{1, 2, 1, 2, 3} {
		if !filter.Repeat(&streams.Message{Producer: "relay", Sequence: sequence}) {
			fmt.Println(sequence)
		}
	}
	// Output:
	// 1
	// 2
	// 3
}

func TestOnlyTheSameProducerInTheSamePartitionRepeats(t *testing.T) {
	var filter dedup.Filter
	for _, m := range []streams.Message{
		{Stream: "s-0", Producer: "a", Sequence: 9}, {Stream: "s-1", Producer: "a", Sequence: 1}, {Stream: "s-0", Producer: "b", Sequence: 1},
		{Sequence: 1}, {Sequence: 1}, {Stream: "s-0", Producer: "a"},
	} {
		assert.False(t, filter.Repeat(&m), m)
	}
	assert.True(t, filter.Repeat(&streams.Message{Stream: "s-0", Producer: "a", Sequence: 9}))
}

func TestAFilterIsExactIfEachKeyKeepsItsOrder(t *testing.T) {
	const keys = 5
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			queues   [keys][]streams.Message
			sequence uint64
			want     []uint64
		)
		for place := range 300 {
			if sequence++; random.IntN(20) == 0 { // a resend
				sequence -= random.Uint64N(min(sequence, 10))
			}
			if sequence > uint64(len(want)) {
				want = append(want, sequence)
			}
			queues[sequence%keys] = append(queues[sequence%keys], streams.Message{Producer: "p", Sequence: sequence, Offset: uint64(place / 4), Index: place % 4})
		}
		var (
			filter dedup.Filter
			passed []uint64
		)
		for left := 300; left > 0; {
			if queue := &queues[random.IntN(keys)]; len(*queue) > 0 {
				if m := &(*queue)[0]; !filter.Repeat(m) {
					passed = append(passed, m.Sequence)
				}
				*queue, left = (*queue)[1:], left-1
			}
		}
		slices.Sort(passed)
		require.Equal(t, want, passed, "seed %d", seed)
	}
}

func TestAFilterKeepsEachProducersLastMessageThroughALongRun(t *testing.T) {
	var filter dedup.Filter
	require.False(t, filter.Repeat(&streams.Message{Producer: "quiet", Sequence: 1}))
	for n := range uint64(600_000) {
		if filter.Repeat(&streams.Message{Producer: "busy", Sequence: n + 1, Offset: n + 1}) {
			require.Fail(t, "a new message was dropped", "sequence %d", n+1)
		}
	}
	assert.True(t, filter.Repeat(&streams.Message{Producer: "quiet", Sequence: 1, Offset: 700_000}))
	assert.True(t, filter.Repeat(&streams.Message{Producer: "busy", Sequence: 5, Offset: 700_001}))
}

func TestAFailedMessageIsNoRepeat(t *testing.T) {
	var filter dedup.Filter
	calls, failure := 0, errors.New("try again")
	handler := filter.Wrap(func(_ context.Context, m *streams.Message) error {
		calls++
		m.Sequence = 0 // a handler may change its message
		return []error{failure, nil}[calls-1]
	})
	for _, want := range []error{failure, nil, nil} {
		assert.Equal(t, want, handler(t.Context(), &streams.Message{Producer: "p", Sequence: 1}))
	}
	assert.Equal(t, 2, calls)
}

func TestAFilterForgetsOnlyProducersThatAreLongGone(t *testing.T) {
	var filter dedup.Filter
	seen := func(name string) bool { return filter.Repeat(&streams.Message{Producer: name, Sequence: 1}) }
	seen("gone")
	seen("steady")
	for i := range 250_000 {
		seen(strconv.Itoa(i))
		if i%99_000 == 0 {
			require.True(t, seen("steady"))
		}
	}
	assert.False(t, seen("gone"))
}

// untracked hides the broker's sequence, as AMQP does.
type untracked struct{ transport.Transport }

func TestLastSequenceFollowsAProducerAndWritesNothing(t *testing.T) {
	for _, backend := range []transport.Transport{memory.New(), untracked{memory.New()}} {
		client := streams.New(backend, streams.WithLogger(slog.New(slog.DiscardHandler)))
		defer client.Close()
		last := func(stream string) uint64 {
			sequence, err := dedup.LastSequence(t.Context(), client.Transport(), stream, "p")
			require.NoError(t, err)
			return sequence
		}
		_, err := dedup.LastSequence(t.Context(), backend, "s", "p")
		assert.ErrorIs(t, err, streams.ErrStreamNotFound)
		require.NoError(t, client.Declare(t.Context(), "s", streams.StreamConfig{Partitions: 2}))
		assert.Zero(t, last("s"))
		created, err := client.Exists(t.Context(), sidename.For("sequence", "s-0", "p"))
		require.NoError(t, err)
		assert.False(t, created)

		for i, sequence := range []uint64{7, 5} {
			partition := transport.PartitionName("s", i)
			producer, err := client.NewProducer(t.Context(), partition, streams.ProducerConfig{Name: "p"})
			require.NoError(t, err)
			require.NoError(t, producer.Publish(t.Context(), streams.Message{Sequence: sequence}))
			assert.Equal(t, sequence, last(partition), "while it runs")
			require.NoError(t, producer.Close())
			assert.Equal(t, sequence, last(partition))
		}
		assert.EqualValues(t, 5, last("s"))
	}
}
