// Package cursor turns one subscription after another into an unbroken run of
// stored messages: none twice, none missing, none before the start or past the
// stop.
package cursor

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

var (
	// ErrAtStop is a cursor that has returned everything before its stop.
	ErrAtStop = errors.New("the reader is at its end")
	// ErrExpired is a cursor whose next messages retention may have removed.
	ErrExpired = errors.New("retention may have removed unread messages")
	// ErrRecreated is a cursor whose place belongs to an earlier stream.
	ErrRecreated = errors.New("the stream was deleted and created again")

	errQuiet = errors.New("nothing came")
)

// Config describes what a cursor reads.
type Config struct {
	Transport transport.Transport
	// Link is the pattern for each subscription. Its From is not used.
	Link        transport.SubscriptionConfig
	From, Until Position
	// Selects is the exact form of Link's filter, or nil. Only AtTail counts by it:
	// the cursor returns whatever the broker sends.
	Selects     func(*transport.Message) bool
	SkipExpired bool
	Reconnector retry.Reconnector
}

// Cursor is used by one goroutine at a time. Another may run Watch, and any may
// call CheckNow and Close.
type Cursor struct {
	config Config

	next, stop uint64
	// last is after the last message fetched, to recognise the stream by.
	last scan.Mark
	// since stands in for next while no offset is known.
	since time.Time
	// firstLink is where to subscribe if there is no earlier place to return to.
	firstLink *transport.Position
	// loose is set while the link's start was not an offset, so that a gap before
	// its first message means nothing.
	loose bool
	// target is an end of the stream that the broker's filter must let through.
	target transport.End

	delivery transport.Delivery
	prefetch prefetchBackoff
	broken   error // why the link is gone, until it is restored
	failure  error // final

	// waitsAt is next+1 while the link has nothing, and check wakes Watch.
	waitsAt atomic.Uint64
	check   wake.Signal

	mu      sync.Mutex // is taken last: only a link's Close is called under it
	link    transport.Subscription
	seenEnd *transport.End // by Watch, for the next link's target
	closed  bool
}

// New returns a cursor that needs Place before it is used.
func New(config Config) *Cursor { return &Cursor{config: config, check: wake.NewSignal()} }

// Place fixes the stop, and the start: a stored checkpoint or, if that is nil,
// Config.From. It returns the start.
func (c *Cursor) Place(ctx context.Context, stored *offsets.Checkpoint) (start offsets.Checkpoint, err error) {
	c.Disconnect()
	c.takeSeenEnd()
	c.broken, c.failure, c.target, c.firstLink = nil, nil, transport.End{}, nil
	locate := locator{transport: c.config.Transport, stream: c.config.Link.Stream, selects: c.config.Selects}
	if stored != nil {
		start = *stored
	} else if start, err = locate.start(ctx, c.config.From); err != nil {
		return start, err
	}
	if c.stop, err = locate.stop(ctx, c.config.Until); err != nil {
		return start, err
	}
	c.next, c.since = start.Next, start.Since
	c.last = scan.Mark{Next: max(start.Next, start.Passed), Fingerprint: start.Fingerprint}
	if stored == nil {
		c.firstLink = new(c.firstPosition())
	}
	if c.stop != unbounded && c.filtered() {
		c.target, err = locate.findEnd(ctx)
	}
	return start, err
}

// Next returns the offset where fetching goes on.
func (c *Cursor) Next() uint64 { return c.next }

// Last returns the place after the last message fetched.
func (c *Cursor) Last() scan.Mark { return c.last }

// AtStop reports whether nothing is left to fetch.
func (c *Cursor) AtStop() bool { return c.next >= c.stop }

// Fetch returns the next messages, or ErrAtStop. If quiet is positive, it returns
// none once a live link has been quiet for that long. With reuse it may overwrite
// the messages that it returned last.
func (c *Cursor) Fetch(ctx context.Context, reuse bool, quiet time.Duration) ([]transport.Message, error) {
	defer c.waitsAt.Store(0) // the caller's time is not the link's
	for c.failure == nil {
		if c.AtStop() {
			c.Disconnect()
			return nil, ErrAtStop
		}
		var (
			messages []transport.Message
			err      error
		)
		link := c.currentLink()
		if link == nil {
			err = c.reconnect(ctx)
		} else {
			messages, err = c.receive(ctx, link, reuse, quiet)
		}
		switch {
		case len(messages) > 0:
			return messages, nil
		case err == nil:
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, errQuiet):
			return nil, nil
		case link != nil && errors.Is(err, transport.ErrClosed) && c.currentLink() == nil: // by Watch
		default:
			c.linkFailed(err)
		}
	}
	return nil, c.failure
}

func (c *Cursor) receive(ctx context.Context, link transport.Subscription, reuse bool, quiet time.Duration) ([]transport.Message, error) {
	waiting := ctx
	if quiet > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, quiet)
		defer cancel()
	}
	c.delivery.Reuse = reuse
	// Without an offset to return to, a new link could replay history.
	if c.since.IsZero() || c.filtered() {
		c.waitsAt.Store(c.next + 1)
	}
	if err := link.Next(waiting, &c.delivery); err != nil {
		if waiting.Err() != nil {
			err = errQuiet
		}
		return nil, err
	}
	c.waitsAt.Store(0)
	messages := c.delivery.Messages
	if messages[0].Offset < c.next {
		messages = messages[indexOf(messages, c.next):]
	}
	if len(messages) == 0 {
		return nil, nil
	}
	messages, err := c.checkGaps(ctx, link, messages)
	if len(messages) == 0 {
		return nil, err
	}
	before := c.next
	c.next, c.loose, c.since = messages[len(messages)-1].Offset+1, false, time.Time{}
	if c.next > c.stop {
		messages, c.next = messages[:indexOf(messages, c.stop)], c.stop
	}
	if len(messages) > 0 {
		c.last = scan.After(&messages[len(messages)-1])
	}
	c.config.Reconnector.Reset()
	recovered := c.prefetch.advance(c.next)
	if passedTarget := before < c.target.Next && c.target.Next <= c.next; recovered || passedTarget {
		c.Disconnect() // to subscribe in the usual way again
	}
	return messages, nil
}

func indexOf(messages []transport.Message, offset uint64) int {
	return sort.Search(len(messages), func(i int) bool { return messages[i].Offset >= offset })
}

// checkGaps returns the messages before any loss. Most gaps are the broker's own
// entries, or filtered chunks; one can be a loss only if retention has passed
// its start. If the first is not, neither is any later one.
func (c *Cursor) checkGaps(ctx context.Context, link transport.Subscription, messages []transport.Message) ([]transport.Message, error) {
	expected := c.next
	if c.loose {
		expected = messages[0].Offset
	}
	if messages[len(messages)-1].Offset-expected == uint64(len(messages)-1) {
		return messages, nil
	}
	whole := 0
	for messages[whole].Offset == expected {
		whole, expected = whole+1, expected+1
	}
	if expected >= c.stop {
		return messages, nil
	}
	oldest, err := link.Oldest(ctx)
	switch {
	case err != nil:
	case oldest <= expected:
		return messages, nil
	case c.config.SkipExpired:
		c.config.Reconnector.Log.Warn("runnel: skipping offsets that retention removed", "from", expected, "oldest", oldest)
		return messages, nil
	default:
		err = fmt.Errorf("%w: the reader is at offset %d, and the stream now starts at %d", ErrExpired, expected, oldest)
	}
	// The rest is fetched again, and then the gap comes first.
	c.Disconnect()
	return messages[:whole], err
}
