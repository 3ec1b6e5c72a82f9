package cursor

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

// shrinking is a link whose stream starts wherever the test says.
type shrinking struct {
	transport.Subscription
	oldest, asked atomic.Uint64
}

func (s *shrinking) Oldest(context.Context) (uint64, error) {
	s.asked.Add(1)
	return s.oldest.Load(), nil
}

func TestAGapKeepsTheAnswerFromWhenItArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link, a := &shrinking{}, newArrivals(false, false, 0, 0)
		a.observe(link)
		a.Resumed()
		a.Gap(transport.Gap{From: 2, To: 3, Cause: transport.GapSkipped})
		synctest.Wait()
		assert.Zero(t, link.asked.Load(), "nothing was in doubt")

		gap := transport.Gap{From: 5, To: 6}
		a.Gap(gap)
		synctest.Wait()
		link.oldest.Store(100)
		got, err := a.await(t.Context(), gap)
		require.NoError(t, err)
		assert.Zero(t, got.oldest)
	})
}

func TestWhichLinksHaveKeptUp(t *testing.T) {
	short, long := transport.Gap{From: 10, To: 12}, transport.Gap{From: 10, To: 50}
	nothing := func(*arrivals, *shrinking) {}
	resume := func(oldest uint64, pause time.Duration) func(*arrivals, *shrinking) {
		return func(a *arrivals, link *shrinking) {
			link.oldest.Store(oldest)
			a.Resumed()
			time.Sleep(pause)
		}
	}
	for name, c := range map[string]struct {
		filtered bool
		before   func(*arrivals, *shrinking)
		gap      transport.Gap
		want     bool
	}{
		"a short gap":                    {false, nothing, short, true},
		"a long gap":                     {false, nothing, long, false},
		"a jump":                         {false, nothing, transport.Gap{From: 10, To: 12, Cause: transport.GapJumped}, false},
		"just after it lacked credit":    {false, resume(0, 0), short, false},
		"long after it lacked credit":    {false, resume(0, 2*catchUpTime), short, true},
		"where it subscribed again":      {false, func(a *arrivals, _ *shrinking) { a.Restarted(10) }, short, false},
		"after it was slow to open":      {true, func(a *arrivals, _ *shrinking) { a.distrust() }, long, false},
		"filtered":                       {true, nothing, long, true},
		"filtered, and resumed in time":  {true, resume(10, 0), long, true},
		"filtered, and resumed too late": {true, resume(11, time.Hour), long, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			link, a := &shrinking{}, newArrivals(c.filtered, false, 10, 0)
			a.observe(link)
			c.before(a, link)
			synctest.Wait()
			link.oldest.Store(c.gap.To)
			a.Gap(c.gap)
			got, err := a.await(t.Context(), c.gap)
			require.NoError(t, err)
			assert.Equal(t, c.want, got.keptUp, name)
		})
	}
}
