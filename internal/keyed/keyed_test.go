package keyed

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

// source counts what is fetched, ten messages at a time.
type source struct {
	messages []transport.Message
	fetched  int
}

func newSource(count int, key func(i int) string) *source {
	s := &source{messages: make([]transport.Message, count)}
	for i := range s.messages {
		s.messages[i] = transport.Message{Offset: uint64(i), Key: key(i)}
	}
	return s
}

func (s *source) fetch(context.Context) ([]transport.Message, int, error) {
	next := s.messages[s.fetched:min(s.fetched+10, len(s.messages))]
	s.fetched += len(next)
	if len(next) == 0 {
		return nil, 0, io.EOF
	}
	return next, 0, nil
}

func TestEveryMessageIsFinishedOnceOrLeft(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) { runRandomly(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func runRandomly(t *testing.T, random *rand.Rand) {
	const count = 100
	var (
		s              = newSource(count, func(int) string { return []string{"", "a", "b", "c"}[random.IntN(4)] })
		pauses         = random.Perm(count)
		failsAt        = uint64(random.IntN(3 * count))
		ordered, fills = random.IntN(2) == 0, random.IntN(2) == 0
		slots          = 1 + random.IntN(8)

		mu       sync.Mutex
		running  int
		last     = map[string]uint64{}
		busy     = map[string]bool{}
		finished []int
	)
	stop, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(3000))*time.Millisecond)
	defer cancel()
	left, err := Run(stop, Config{
		Slots: make(chan struct{}, slots), MaxBytes: (1 + random.IntN(count)) * messageOverhead, Fetch: s.fetch,
		Handle: func(_ context.Context, m *transport.Message, _ *Slot) (Rest, error) {
			mu.Lock()
			defer mu.Unlock()
			running++
			assert.LessOrEqual(t, running, slots)
			assert.True(t, m.Key == "" || !busy[m.Key] && m.Offset >= last[m.Key], "offset %d overtook its key", m.Offset)
			busy[m.Key], last[m.Key] = true, m.Offset+1
			mu.Unlock()
			time.Sleep(time.Duration(pauses[m.Offset]) * time.Millisecond)
			mu.Lock()
			running, busy[m.Key] = running-1, m.Offset == failsAt
			switch {
			case m.Offset == failsAt:
				return Rest{}, assert.AnError
			case ordered:
				return Rest{InOrder: func() error { return nil }, Bytes: pauses[m.Offset] * messageOverhead / 4}, nil
			}
			return Rest{}, nil
		},
		Finished:     func(_ context.Context, number int) error { finished = append(finished, number); return nil },
		MustFillGaps: func() bool { return fills },
	})
	require.True(t, err == nil || errors.Is(err, assert.AnError))
	require.True(t, !ordered || slices.IsSorted(finished))
	all := slices.Clone(finished)
	for _, m := range left {
		all = append(all, int(m.Offset))
		require.False(t, fills && err == nil && len(finished) > 0 && int(m.Offset) < slices.Max(finished), "a gap is left")
	}
	slices.Sort(all)
	require.Len(t, slices.Compact(all), s.fetched)
	require.Len(t, left, s.fetched-len(finished))
	if err == nil && stop.Err() == nil {
		require.Len(t, finished, count)
	}
}

func TestAStuckKeyStopsTheFetchingAtEitherLimit(t *testing.T) {
	for maxBytes, want := range map[int]int{100 * messageOverhead: 100, 1 << 30: 2 * MaxUnfinished} {
		synctest.Test(t, func(t *testing.T) {
			s := newSource(3*MaxUnfinished, func(i int) string { return []string{"stuck", ""}[i%2] })
			stop, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			_, err := Run(stop, Config{
				Slots: make(chan struct{}, 4), MaxBytes: maxBytes, Fetch: s.fetch,
				Handle: func(stop context.Context, m *transport.Message, _ *Slot) (Rest, error) {
					if m.Offset == 0 {
						<-stop.Done()
					}
					return Rest{}, nil
				},
				Finished: func(context.Context, int) error { return nil }, MustFillGaps: func() bool { return false },
			})
			require.NoError(t, err)
			assert.InDelta(t, want, s.fetched, 10)
		})
	}
}
