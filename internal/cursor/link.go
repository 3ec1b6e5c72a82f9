package cursor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// link is a subscription, and what the cursor knows of it.
type link struct {
	transport.Subscription
	arrivals *arrivals
	// widened is set if the filter lets more through, for the sake of the target.
	widened bool
	// relayed is set if the link took over at once from one that had kept up. That
	// one saw no match before the target.
	relayed bool
}

// opening describes how a link begins.
type opening struct {
	from transport.Position
	// loose is set if the reader starts wherever the broker starts the link.
	loose bool
	// sureAt is a time at which the cursor had missed nothing, or zero.
	sureAt  time.Time
	relayed bool
}

// maxPause is how long a cursor may be without a link, and still have kept up. It
// outlasts the check that the stream is the same one, which is slow over AMQP.
const maxPause = 10 * time.Second

// Connect subscribes, once. When it returns to an earlier place, it first checks
// that the stream is still the same one. Fetch connects by itself, and retries.
func (c *Cursor) Connect(ctx context.Context) error {
	if from := c.firstLink; from != nil {
		c.firstLink = nil
		first := opening{from: *from, loose: from.Kind != transport.AtOffset}
		if located := c.config.From.Kind != AtOffset; located {
			first.sureAt = time.Now()
		}
		return c.subscribe(ctx, first)
	}
	seen, recreated, err := scan.Verify(ctx, c.config.Transport, c.config.Link.Stream, c.last)
	if err != nil {
		return err
	}
	if recreated {
		return fmt.Errorf("%w: it no longer has the message that this reader passed at offset %d; "+
			"set or delete the checkpoint to read the new stream", ErrRecreated, c.last.Next-1)
	}
	next := opening{from: c.position()}
	if r := c.replacement(); r != nil && c.filtered() {
		c.target = r.end
		if r.keptUp {
			next.sureAt, next.relayed = r.at, true
		}
	}
	if seen && c.last.Next <= c.next {
		next.sureAt = time.Now()
	}
	return c.subscribe(ctx, next)
}

func (c *Cursor) firstPosition() transport.Position {
	switch from := c.config.From; {
	case from.Kind == AtFirst: // wherever retention has moved that to by now
		return transport.Position{Kind: transport.AtFirst}
	case from.isNext() && !c.since.IsZero():
		return transport.Position{Kind: transport.AtNext}
	}
	return c.position()
}

func (c *Cursor) position() transport.Position {
	if !c.since.IsZero() {
		return transport.Position{Kind: transport.AtTime, Time: c.since}
	}
	return transport.Position{Kind: transport.AtOffset, Offset: c.next}
}

func (c *Cursor) subscribe(ctx context.Context, o opening) (err error) {
	if c.AtStop() {
		return nil
	}
	trustedFrom := c.next + 1 // the link's first gap may be from before it was opened
	if !o.sureAt.IsZero() {
		trustedFrom = 0
	} else if c.filtered() {
		trustedFrom, _, err = c.config.Transport.Resolve(ctx, c.config.Link.Stream, transport.Position{Kind: transport.AtFirst})
		if err != nil {
			return err
		}
	}
	l := &link{arrivals: newArrivals(c.filtered(), o.loose, c.next, trustedFrom), widened: c.next < c.target.Next, relayed: o.relayed}
	config := c.config.Link
	config.From, config.Observer = o.from, l.arrivals
	config.Filters, config.MatchUnfiltered = c.brokerFilter()
	c.prefetch.apply(&config)
	if l.Subscription, err = c.config.Transport.Subscribe(ctx, config); err != nil {
		return err
	}
	if !o.sureAt.IsZero() && time.Since(o.sureAt) > maxPause {
		l.relayed = false
		l.arrivals.distrust()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		l.Close()
		return transport.ErrClosed
	}
	l.arrivals.observe(l)
	c.link, c.replaced = l, nil
	return nil
}

// subscribeAsUsual replaces a link that was opened in a special way. It does so at
// once, or else there would be none for as long as the handler takes.
func (c *Cursor) subscribeAsUsual(ctx context.Context, old *link) {
	c.Disconnect()
	if !c.AtStop() {
		c.replaceLink(c.target, old.relayed)
		_ = c.Connect(ctx) // Fetch tries again
	}
}

func (c *Cursor) filtered() bool { return len(c.config.Link.Filters) > 0 }

// brokerFilter widens the filter by the target's value until that has come.
// Without it nothing would tell a reader that the rest was filtered out.
func (c *Cursor) brokerFilter() (values []string, unfiltered bool) {
	link := &c.config.Link
	switch {
	case !c.filtered(), c.stop != unbounded && c.stop > c.target.Next:
		return nil, false
	case c.next >= c.target.Next:
		return link.Filters, link.MatchUnfiltered
	case c.target.Last.Filter == "": // or another client gave it a value that only the broker sees
		return nil, false
	}
	return append(slices.Clone(link.Filters), c.target.Last.Filter), true
}

func (c *Cursor) currentLink() *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link
}

// Disconnect closes the link and frees its buffers. The next Fetch opens another.
func (c *Cursor) Disconnect() {
	c.delivery, c.held = transport.Delivery{}, nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replaced = nil
	c.closeLink()
}

// Close closes the link for good.
func (c *Cursor) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.closeLink()
}

// closeLink needs the lock held.
func (c *Cursor) closeLink() {
	if c.link != nil {
		c.link.arrivals.stop()
		c.link.Close()
		c.link = nil
	}
}

// linkFailed decides whether an error is the end of the link or of the cursor.
func (c *Cursor) linkFailed(err error) {
	c.Disconnect()
	if errors.Is(err, transport.ErrUnavailable) {
		c.broken = err
		return
	}
	if !errors.Is(err, transport.ErrUnreadable) {
		c.failure = err
		return
	}
	tryAgain := c.prefetch.recordFailure(c.next, cmp.Or(c.config.Link.Prefetch, assumedPrefetch))
	switch {
	case tryAgain:
		c.broken = err
		c.config.Reconnector.Delay()
	case c.next == 0:
		c.failure = fmt.Errorf("%w from the start: %s", transport.ErrUnreadable, err.Error())
	default:
		c.failure = fmt.Errorf("%w after offset %d: %s", transport.ErrUnreadable, c.next-1, err.Error())
	}
}

func (c *Cursor) reconnect(ctx context.Context) error {
	c.held = nil
	if c.broken == nil {
		defer waiting.For(ctx, "a subscription").End()
		return c.Connect(ctx)
	}
	err := c.config.Reconnector.Restore(ctx, c.broken, func() error { return c.Connect(ctx) })
	if err == nil {
		c.broken = nil
	}
	return err
}
