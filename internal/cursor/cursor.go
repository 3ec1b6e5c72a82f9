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

	"github.com/runnel/runnel/internal/checkpoint"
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
// call Locate, CheckNow and Close.
type Cursor struct {
	config Config

	next, stop uint64
	// last is after the last message fetched, to recognise the stream by.
	last scan.Mark
	// since stands in for next while no offset is known.
	since time.Time
	// firstLink is where to subscribe if there is no earlier place to return to.
	firstLink *transport.Position
	// target is an end of the stream that the broker's filter must let through.
	target transport.End

	delivery transport.Delivery
	held     []transport.Message // of the delivery, and not yet returned
	expanded int64               // the sum over all deliveries
	prefetch prefetchBackoff
	broken   error // why the link is gone, until it is restored
	failure  error // final

	// waitsAt is next+1 while the link has nothing, and check wakes Watch.
	waitsAt atomic.Uint64
	check   wake.Signal

	mu       sync.Mutex // is taken last: only a link is used under it
	link     *link
	replaced *replacement // until the next link is open
	closed   bool
}

// New returns a cursor that needs Place before it is used.
func New(config Config) *Cursor { return &Cursor{config: config, check: wake.NewSignal()} }

// Place fixes the stop, and the start: a stored checkpoint or, if that is nil,
// Config.From. It returns the start.
func (c *Cursor) Place(ctx context.Context, stored *offsets.Checkpoint) (start offsets.Checkpoint, err error) {
	c.Disconnect()
	c.broken, c.target = nil, transport.End{}
	locate := c.locator()
	if stored != nil {
		start = *stored
	} else if start, err = locate.start(ctx, c.config.From); err != nil {
		return start, err
	}
	if c.stop, err = locate.stop(ctx, c.config.Until); err != nil {
		return start, err
	}
	c.Seek(start)
	if stored == nil {
		c.firstLink = new(c.firstPosition())
	}
	if c.stop != unbounded && c.filtered() {
		c.target, err = locate.findEnd(ctx)
	}
	return start, err
}

func (c *Cursor) locator() *locator {
	return &locator{transport: c.config.Transport, stream: c.config.Link.Stream, selects: c.config.Selects}
}

// Locate returns the checkpoint that would start the cursor at a position, or ErrExpired
// if the cursor could not read on from there.
func (c *Cursor) Locate(ctx context.Context, position Position) (offsets.Checkpoint, error) {
	if position.Kind == AtOffset && !c.config.SkipExpired {
		oldest, err := c.locator().start(ctx, Position{Kind: AtFirst})
		if err == nil && position.Offset < oldest.Next {
			err = fmt.Errorf("%w: offset %d lies before the oldest that is left, %d", ErrExpired, position.Offset, oldest.Next)
		}
		if err != nil {
			return offsets.Checkpoint{}, err
		}
	}
	return c.locator().start(ctx, position)
}

// Seek moves the start, and keeps the stop.
func (c *Cursor) Seek(start offsets.Checkpoint) {
	c.Disconnect()
	c.failure, c.firstLink = nil, nil
	c.next, c.since, c.last = start.Next, start.Since, checkpoint.PlaceOf(start).Mark
}

// Next returns the offset where fetching goes on.
func (c *Cursor) Next() uint64 { return c.next }

// Last returns the place after the last message fetched.
func (c *Cursor) Last() scan.Mark { return c.last }

// Expanded returns the sum of transport.Delivery.Expanded so far.
func (c *Cursor) Expanded() int64 { return c.expanded }

// AtStop reports whether nothing is left to fetch.
func (c *Cursor) AtStop() bool { return c.next >= c.stop }

// Fetch returns the next messages, or ErrAtStop. It returns none when it has moved
// over offsets that retention removed and, if quiet is positive, once a live link
// has been quiet for that long. With reuse it may overwrite the messages that it
// returned last.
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
		link, before := c.currentLink(), c.next
		if link == nil {
			err = c.reconnect(ctx)
		} else {
			messages, err = c.receive(ctx, link, reuse, quiet)
		}
		switch {
		case len(messages) > 0, c.next != before:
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

// receive returns the messages up to a gap that retention has passed, or else moves
// over that gap alone, so that a checkpoint can leave it behind.
func (c *Cursor) receive(ctx context.Context, link *link, reuse bool, quiet time.Duration) ([]transport.Message, error) {
	if len(c.held) == 0 {
		if err := c.refill(ctx, link, reuse, quiet); err != nil || len(c.held) == 0 {
			return nil, err
		}
	}
	count, gap, err := c.unbroken(ctx, link, c.held)
	if count == 0 {
		if err == nil {
			err = c.crossExpired(ctx, link, gap)
		}
		if err == nil {
			c.next, c.since = min(c.held[0].Offset, c.stop), time.Time{}
			if c.next > c.last.Next {
				c.last = scan.Mark{Next: c.next}
			}
		}
		return nil, err
	}
	messages := c.held[:count:count]
	c.held = c.held[count:]
	c.next, c.since = messages[count-1].Offset+1, time.Time{}
	if c.next > c.stop {
		messages, c.next = messages[:indexOf(messages, c.stop)], c.stop
	}
	if len(messages) > 0 {
		c.last = scan.After(&messages[len(messages)-1])
	}
	c.config.Reconnector.Reset()
	recovered := c.prefetch.advance(c.next)
	if recovered || link.widened && c.next >= c.target.Next {
		c.subscribeAsUsual(ctx, link)
	}
	return messages, nil
}

// refill waits for a delivery, and holds what lies at the cursor or after it.
func (c *Cursor) refill(ctx context.Context, link *link, reuse bool, quiet time.Duration) error {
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
		return err
	}
	c.waitsAt.Store(0)
	c.held, c.expanded = c.delivery.Messages, c.expanded+int64(c.delivery.Expanded)
	if c.held[0].Offset < c.next {
		c.held = c.held[indexOf(c.held, c.next):]
	}
	return nil
}

func indexOf(messages []transport.Message, offset uint64) int {
	return sort.Search(len(messages), func(i int) bool { return messages[i].Offset >= offset })
}
