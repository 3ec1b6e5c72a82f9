package native

import (
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// gapFinder reports the gaps between arriving chunks. A link without a filter gets
// the tracking chunks too, and so knows the cause of each gap. Only the
// connection's goroutine uses it.
type gapFinder struct {
	observer transport.LinkObserver
	filtered bool
	placed   bool // next is where the link is, and not only a lower bound
	// next is the offset after the last message, and tracked the one after the
	// tracking chunks that follow it without a break.
	next, tracked uint64
}

// newGapFinder returns nil if nobody is to be told.
func newGapFinder(config transport.SubscriptionConfig) *gapFinder {
	if config.Observer == nil {
		return nil
	}
	f := &gapFinder{observer: config.Observer, filtered: len(config.Filters) > 0}
	if config.From.Kind == transport.AtOffset {
		f.next, f.tracked, f.placed = config.From.Offset, config.From.Offset, true
	}
	return f
}

func (f *gapFinder) pass(chunk wire.Chunk) {
	if chunk.Count == 0 {
		if chunk.First <= f.tracked {
			f.tracked = max(f.tracked, chunk.First+uint64(chunk.Tracking))
		}
		return
	}
	if chunk.First > f.next {
		gap := transport.Gap{From: f.next, To: chunk.First}
		if f.tracked == chunk.First {
			gap.Cause = transport.GapSkipped
		} else if f.placed && !f.filtered {
			gap.Cause = transport.GapJumped
		}
		f.observer.Gap(gap)
	}
	f.next = max(f.next, chunk.End())
	f.tracked, f.placed = f.next, true
}
