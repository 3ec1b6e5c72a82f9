package cursor

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// A quiet link is checked soon, and then more rarely, as each check opens a
	// link. With a filter, the checks are what moves the position.
	firstCheck           = 2 * time.Second
	longestCheck         = 30 * time.Second
	longestFilteredCheck = 10 * time.Second
	// transitTime is how long a stored message may be on its way.
	transitTime = 250 * time.Millisecond
	// The pause doubles with each replaced link, so that a large chunk on a slow
	// network gets through in the end.
	longestTransfer = time.Hour
)

// Watch runs beside Fetch until ctx ends, and replaces a link that stays quiet
// although the stream goes on. There are two reasons for that. The broker's filter
// may be skipping chunks, and then the position must move past them. Or the broker
// has lost the link's wake-up, as it can when a read collides with a new or
// removed segment.
func (c *Cursor) Watch(ctx context.Context) {
	longest := longestCheck
	if c.filtered() {
		longest = longestFilteredCheck
	}
	for pause := firstCheck; ctx.Err() == nil; {
		waitsAt := c.waitsAt.Load()
		stillWaits := func() bool { return waitsAt != 0 && c.waitsAt.Load() == waitsAt }
		select {
		case <-time.After(pause):
		case <-c.check:
			waitsAt = c.waitsAt.Load()
		case <-ctx.Done():
			return
		}
		if !stillWaits() {
			pause = firstCheck
			continue
		}
		end, behind := c.endFrom(ctx, waitsAt-1)
		if behind {
			behind = wake.Sleep(ctx, transitTime) == nil && stillWaits()
		}
		if link := c.currentLink(); behind && link != nil {
			c.replaceLink(end, link.arrivals.trusts(waitsAt-1))
			pause = 2 * min(pause, longestTransfer)
		} else {
			pause = max(min(2*pause, longest), pause)
		}
	}
}

// endFrom returns the stream's end, if that has a message at an offset or after it.
func (c *Cursor) endFrom(ctx context.Context, offset uint64) (end transport.End, found bool) {
	if scan.EndsBefore(ctx, c.config.Transport, c.config.Link.Stream, offset) {
		return end, false
	}
	end, err := c.config.Transport.End(ctx, c.config.Link.Stream)
	return end, err == nil && end.Next > offset
}

// CheckNow asks Watch to move a filtered cursor past what the broker has skipped.
// Once is enough for each place where it rests, so a caller that polls passes in
// the result of its previous call.
func (c *Cursor) CheckNow(previous uint64) uint64 {
	at := c.waitsAt.Load()
	if c.filtered() && at != previous {
		c.check.Notify()
	}
	return at
}

// SeekEnd does Watch's check at once, for a filtered cursor that is about to stop.
// It returns an offset that Fetch will reach without waiting for a match, or 0.
func (c *Cursor) SeekEnd(ctx context.Context) uint64 {
	link, t, stream := c.currentLink(), c.config.Transport, c.config.Link.Stream
	if r := c.replacement(); r != nil && c.filtered() {
		return r.end.Next
	}
	switch {
	case link == nil, !c.filtered():
		return 0
	case link.widened:
		return c.target.Next
	}
	end, err := t.End(ctx, stream)
	if err != nil || end.Next <= c.next {
		return 0
	}
	first, _, err := t.Resolve(ctx, stream, transport.Position{Kind: transport.AtFirst})
	if err != nil {
		return 0
	}
	// What the link has on its way may be gone from the stream.
	overtaken := first > c.next
	if overtaken && len(c.held) == 0 {
		err = c.refill(ctx, link, false, transitTime)
	}
	switch {
	case len(c.held) > 0:
		return c.next + 1
	case overtaken && !errors.Is(err, errQuiet):
		return 0
	}
	c.replaceLink(end, overtaken && link.arrivals.trusts(c.next))
	return end.Next
}

// replacement is a link that the cursor closed by choice, to read up to an end.
type replacement struct {
	end    transport.End
	at     time.Time
	keptUp bool
}

func (c *Cursor) replaceLink(end transport.End, keptUp bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeLink()
	c.replaced = &replacement{end: end, at: time.Now(), keptUp: keptUp}
}

func (c *Cursor) replacement() *replacement {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.replaced
}
