package cursor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

// Connect subscribes, once. When it returns to an earlier place, it first checks
// that the stream is still the same one. Fetch connects by itself, and retries.
func (c *Cursor) Connect(ctx context.Context) error {
	if from := c.firstLink; from != nil {
		c.firstLink = nil
		return c.subscribe(ctx, *from)
	}
	recreated, err := scan.Recreated(ctx, c.config.Transport, c.config.Link.Stream, c.last)
	if err != nil {
		return err
	}
	if recreated {
		return fmt.Errorf("%w: it no longer has the message that this reader passed at offset %d; "+
			"set or delete the checkpoint to read the new stream", ErrRecreated, c.last.Next-1)
	}
	return c.subscribe(ctx, c.position())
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

func (c *Cursor) subscribe(ctx context.Context, from transport.Position) error {
	if c.AtStop() {
		return nil
	}
	config := c.config.Link
	config.From = from
	config.Filters, config.MatchUnfiltered = c.brokerFilter()
	c.prefetch.apply(&config)
	link, err := c.config.Transport.Subscribe(ctx, config)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		link.Close()
		return transport.ErrClosed
	}
	c.link, c.loose = link, from.Kind != transport.AtOffset
	return nil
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

func (c *Cursor) currentLink() transport.Subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link
}

// Disconnect closes the link and frees its buffers. The next Fetch opens another.
func (c *Cursor) Disconnect() {
	c.delivery = transport.Delivery{}
	c.mu.Lock()
	defer c.mu.Unlock()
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
	end := c.takeSeenEnd()
	if end != nil && c.filtered() {
		c.target = *end
	}
	if c.broken == nil {
		return c.Connect(ctx)
	}
	err := c.config.Reconnector.Restore(ctx, c.broken, func() error { return c.Connect(ctx) })
	if err == nil {
		c.broken = nil
	}
	return err
}
