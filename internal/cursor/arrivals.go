package cursor

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// maxTrackingRun is the longest gap that tracking entries are presumed to
	// explain. Retention removes whole segments, which are seldom as short.
	maxTrackingRun = 8
	// catchUpTime is how long a link without a filter counts as behind after it
	// was held back. If retention overtook it meanwhile, the jump comes by then.
	catchUpTime = time.Second

	// nowhere is the trustedFrom of a link that may have been overtaken anywhere.
	nowhere = math.MaxUint64
)

// arrival is what was known of a gap when it reached the link.
type arrival struct {
	transport.Gap
	// keptUp is set if the link was up and had credit all the way, and the filter
	// or tracking entries can explain the gap.
	keptUp bool
	// oldest and err are the broker's first answer since the gap arrived.
	answered bool
	oldest   uint64
	err      error
	// late is set if the answer is from now, and so holds for later gaps too.
	late bool
}

// arrivals observes one link. It asks for the oldest offset as soon as a gap
// arrives, because a handler may keep the cursor from that gap until retention
// has passed it. A link without gaps or a filter never asks.
type arrivals struct {
	filtered bool
	// start is the cursor's place when the link was opened. With loose, the broker
	// chose the link's start, and what lies before that is not the reader's.
	start uint64
	loose bool

	life    context.Context
	end     context.CancelFunc
	asker   sync.WaitGroup
	answers wake.Signal

	mu   sync.Mutex
	link transport.Subscription // nil until Subscribe has returned
	// One question is out at a time. Another is due if anything happened since.
	asking, due bool
	gaps        []arrival
	// trustedFrom is an offset from which nothing had been removed when the link
	// last began to follow the stream.
	trustedFrom uint64
	resumes     int
	resumedAt   time.Time
}

func newArrivals(filtered, loose bool, start, trustedFrom uint64) *arrivals {
	a := &arrivals{filtered: filtered, loose: loose, start: start, trustedFrom: trustedFrom, answers: wake.NewSignal()}
	a.life, a.end = context.WithCancel(context.Background())
	return a
}

func (a *arrivals) Gap(gap transport.Gap) {
	a.mu.Lock()
	defer a.mu.Unlock()
	gap.From = max(gap.From, a.start)
	if gap.To <= gap.From {
		return
	}
	if a.precedesStart(gap) && !a.filtered {
		gap.Cause = transport.GapSkipped
	}
	explained := a.filtered || gap.To-gap.From <= maxTrackingRun && time.Since(a.resumedAt) > catchUpTime
	skipped := gap.Cause == transport.GapSkipped
	a.gaps = append(a.gaps, arrival{
		Gap: gap, answered: skipped, keptUp: explained && gap.Cause == transport.GapUnknown && gap.From >= a.trustedFrom,
	})
	if !skipped {
		a.due = true
		a.askIfDue()
	}
}

func (a *arrivals) precedesStart(gap transport.Gap) bool {
	return a.loose && gap.From == a.start && gap.Cause == transport.GapUnknown
}

// Resumed has a filtered link ask where the stream starts now, since it may be long
// before a message shows that the link was overtaken.
func (a *arrivals) Resumed() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.resumedAt = time.Now()
	if a.filtered {
		a.trustedFrom = nowhere
		a.resumes++
		a.due = true
		a.askIfDue()
	}
}

func (a *arrivals) Restarted(from uint64) {
	if a.filtered {
		a.Resumed()
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.trustedFrom = from + 1
}

// distrust takes back that the link has kept up since the cursor's last one.
func (a *arrivals) distrust() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.trustedFrom = max(a.trustedFrom, a.start+1)
	for i := range a.gaps {
		a.gaps[i].keptUp = false
	}
}

// trusts reports whether the link has kept up since before an offset was removed.
func (a *arrivals) trusts(offset uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return offset >= a.trustedFrom
}

// observe answers the link's gaps until stop.
func (a *arrivals) observe(link transport.Subscription) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.link = link
	a.askIfDue()
}

func (a *arrivals) stop() {
	a.mu.Lock()
	a.end()
	a.mu.Unlock()
	a.asker.Wait()
	a.answers.Notify()
}

// askIfDue needs the lock held.
func (a *arrivals) askIfDue() {
	if !a.due || a.asking || a.link == nil || a.life.Err() != nil {
		return
	}
	a.asking, a.due = true, false
	resumes, upTo := a.resumes, uint64(0)
	if n := len(a.gaps); n > 0 {
		upTo = a.gaps[n-1].To
	}
	a.asker.Go(func() {
		oldest, err := a.link.Oldest(a.life)
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.life.Err() != nil {
			return
		}
		if err == nil && a.trustedFrom == nowhere && a.resumes == resumes {
			a.trustedFrom = oldest
		}
		for i := range a.gaps {
			if gap := &a.gaps[i]; !gap.answered && gap.To <= upTo {
				gap.answered, gap.oldest, gap.err = true, oldest, err
			}
		}
		a.answers.Notify()
		a.asking = false
		a.askIfDue()
	})
}

// await returns the answered arrival of a gap, and forgets those before it. For a
// backend that reports no gaps, it asks now.
func (a *arrivals) await(ctx context.Context, gap transport.Gap) (arrival, error) {
	for {
		found, reported := a.find(gap.To)
		switch {
		case found.answered:
			return found, found.err
		case a.life.Err() != nil:
			return found, transport.ErrClosed
		case reported:
			if err := a.answers.Wait(ctx); err != nil {
				return found, err
			}
		case a.precedesStart(gap) && !a.filtered:
			return found, nil
		default:
			oldest, err := a.link.Oldest(ctx)
			return arrival{keptUp: a.precedesStart(gap), oldest: oldest, late: true}, err
		}
	}
}

func (a *arrivals) find(to uint64) (found arrival, reported bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.gaps) > 0 && a.gaps[0].To < to {
		a.gaps = a.gaps[1:]
	}
	if len(a.gaps) == 0 || a.gaps[0].To != to {
		return found, false
	}
	return a.gaps[0], true
}
