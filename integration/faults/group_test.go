package faults_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/streams"
)

func TestSingleActivePairThroughCuts(t *testing.T) {
	t.Parallel()
	pairTrial(t, 6)
}

// pairTrial cuts the active member each time, and every other time keeps it away
// until its partner has taken over.
func pairTrial(t *testing.T, cuts int) {
	const perCut = 500
	onBoth(t, func(t *testing.T, p protocol) {
		s, random := newStream(t), seeded(t)
		var (
			handled audit
			members [2]*proxiedClient
			readers [2]*follower
			active  [2]atomic.Bool
			terms   atomic.Int64
		)
		for i := range members {
			members[i] = newProxiedClient(t, p)
			readers[i] = followInto(t, s.reader(t, members[i].Client, streams.ReaderConfig{
				Name: "pair", SingleActive: true, From: streams.First(), CommitEvery: 100,
				OnActive: func(_ string, is bool) {
					active[i].Store(is)
					if is {
						terms.Add(1)
					}
				},
			}), &handled)
		}
		var total uint64
		reached := func(n uint64) bool { return readers[0].reached(t, n) && readers[1].reached(t, n) }
		for round := range cuts {
			leader := 0
			await(t, "one active member", func() bool {
				leader = 0
				if active[1].Load() {
					leader = 1
				}
				return reached(total) && active[leader].Load() && !active[1-leader].Load()
			})
			before := terms.Load()
			s.fill(t, total+1, total+perCut)
			total += perCut
			time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
			members[leader].disconnect()
			if round%2 == 0 {
				await(t, "the partner to take over", active[1-leader].Load)
			}
			members[leader].proxy.Resume()
			await(t, "a new term", func() bool { return reached(0) && terms.Load() > before })
		}
		s.fill(t, total+1, total+perCut)
		total += perCut
		await(t, "the last message", func() bool { return reached(total) })
		t.Logf("handled %+v in %d terms", handled.tally(), terms.Load())
		assert.Equal(t, exactly(total), handled.tally().withoutDuplicates())
	})
}
