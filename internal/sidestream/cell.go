// Package sidestream keeps one JSON value in a small stream, where both protocols
// can reach it. The order of the log decides between writers, which gives a compare
// and set. Retention goes by size alone, so the value stays however long it is idle.
// A policy can override that, and a value that it removes is told from one never stored.
package sidestream

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// The newest segment may hold only the broker's list of AMQP writers, of up to
	// 15 kB. So a segment must be much larger than that, and several must fit.
	segmentBytes = 50_000
	maxBytes     = 4 * segmentBytes
	// readBackTimeout ends the search for a record that retention has removed.
	readBackTimeout = 20 * time.Second
	// pollWait is only enough to take the records that have arrived.
	pollWait = time.Millisecond
)

// Cell is safe for concurrent use. It does not retry.
type Cell struct {
	transport transport.Transport
	stream    string
	id        string
	label     Label
	unlocated string // a stream to look for

	lock     wake.Lock // is held across I/O
	link     transport.Publisher
	follower follower
	known    *state // nil until it is read, and after a failure
}

// Value is what a cell holds.
type Value struct {
	// JSON is nil if nothing was ever stored.
	JSON json.RawMessage
	// Ours is set if this Cell stored it.
	Ours bool
	// Erased is set if JSON is nil because retention removed it.
	Erased bool
}

// New returns the cell in a stream that is declared on first use.
func New(t transport.Transport, stream string) *Cell {
	return &Cell{transport: t, stream: stream, id: newID(), lock: wake.NewLock(), follower: follower{transport: t, stream: stream}}
}

func newID() string { return rand.Text()[:10] }

func (c *Cell) value() Value { return Value{c.known.value, c.known.owner == c.id, c.known.erased()} }

// Peek returns the value, nil or ErrErased, without writing. On a replica it may be stale.
func (c *Cell) Peek(ctx context.Context) (json.RawMessage, error) {
	s, exact, err := c.readToEnd(ctx)
	switch {
	case errors.Is(err, transport.ErrStreamNotFound):
		return nil, nil
	case err != nil || !s.erased():
	case !exact && s.end == 0: // only a write could tell the two apart
		err = fmt.Errorf("the replica that was asked has stalled, or %w", ErrErased)
	default:
		err = ErrErased
	}
	return s.value, c.explain(err)
}

func (c *Cell) readToEnd(ctx context.Context) (s state, exact bool, err error) {
	defer waiting.For(ctx, "the broker to deliver a record", "record", c.stream).End()
	end, err := c.transport.End(ctx, c.stream)
	if err != nil {
		return s, false, err
	}
	if end.Last == nil {
		oldest := end.Held // entries, and no record among them
		if end.Exact {
			oldest, _, err = c.transport.Resolve(ctx, c.stream, transport.Position{Kind: transport.AtFirst})
		}
		return state{trimmed: oldest > 0}, end.Exact, err
	}
	last, err := parseRecord(end.Last)
	if err != nil {
		return s, false, err
	}
	var bad error
	err = scan.Range(ctx, c.transport, c.stream, last.readFrom(end.Last.Offset), end.Last.Offset, func(m *transport.Message) {
		r, err := parseRecord(m)
		s.apply(r, m.Offset)
		bad = cmp.Or(bad, err)
	})
	s.apply(last, end.Last.Offset)
	return s, end.Exact, cmp.Or(err, bad)
}

// Load returns the value, nil or ErrErased, and is never stale. Where the transport cannot
// vouch for the end, it appends a probe and reads up to that.
func (c *Cell) Load(ctx context.Context) (value json.RawMessage, err error) {
	err = c.withLink(ctx, func(created bool) error {
		exact, err := c.read(ctx, created)
		if err == nil && !exact {
			err = c.probe(ctx)
		}
		if err == nil {
			value = c.known.value
		}
		if err == nil && c.known.erased() {
			err = ErrErased
		}
		return err
	})
	return value, err
}

// read replaces what is known, and reports whether that is surely current. Finding
// a stream empty can be slow, and one that was just created almost surely is.
func (c *Cell) read(ctx context.Context, created bool) (exact bool, err error) {
	c.follower.close()
	c.known = new(state)
	if !created {
		*c.known, exact, err = c.readToEnd(ctx)
	}
	if !exact && c.known.end == 0 { // the offset of the next record will show
		c.known.trimmed = false
	}
	return exact, err
}

func (c *Cell) probe(ctx context.Context) error {
	s := c.known
	_, err := c.appendAndRead(ctx, record{
		Probe: newID(), Origin: max(s.valueEnd, 1) - 1, Owner: s.owner, Value: s.value, Empty: s.value == nil && s.end > 0 && !s.trimmed,
	})
	return err
}

// Poll is Peek for a writer. Soon after an Update it asks the broker nothing, and
// goes by the records that have come.
func (c *Cell) Poll(ctx context.Context) (value Value, err error) {
	err = c.withLink(ctx, func(created bool) (err error) {
		more := c.known != nil && c.follower.live()
		if !more {
			_, err = c.read(ctx, created)
		}
		for more && err == nil {
			more, err = c.follow(ctx, pollWait, func(record, bool) {})
		}
		value = c.value()
		return err
	})
	return value, err
}

// Store replaces the value, whatever it is, with the JSON form of value.
func (c *Cell) Store(ctx context.Context, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.withLink(ctx, func(bool) error {
		c.known = nil
		return c.append(ctx, record{Owner: c.id, Value: encoded})
	})
}

// Update stores the JSON form of what change makes of the value, provided that
// nobody else has stored one meanwhile. Otherwise it asks change again. If change
// returns nil or an error for the current value, Update leaves that as it is.
func (c *Cell) Update(ctx context.Context, change func(Value) (any, error)) error {
	var refusal error
	err := c.withLink(ctx, func(created bool) (err error) {
		current := false
		if c.known == nil {
			current, err = c.read(ctx, created)
			if err == nil && !current && !created && c.known.end == 0 { // a write would hide that it was erased
				current, err = true, c.probe(ctx)
			}
		}
		for leftVoid := false; err == nil; current = true {
			var next any
			next, refusal = change(c.value())
			r := record{After: new(c.known.valueEnd), ID: newID(), Owner: c.id}
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case next != nil && refusal == nil:
				if r.Value, err = json.Marshal(next); err != nil {
					return err
				}
			case leftVoid && c.known.value != nil: // version 1 readers take the last record for the value
				r.Owner, r.Value = c.known.owner, c.known.value
			case current:
				return nil
			default:
				err = c.probe(ctx)
				continue
			}
			var counts bool
			counts, err = c.appendAndRead(ctx, r)
			if counts {
				return err
			}
			leftVoid = true
		}
		return err
	})
	return cmp.Or(err, refusal)
}

// appendAndRead reads up to its own record, and reports whether that set the value.
// Over AMQP a cluster can store a record twice, and the first copy decides.
func (c *Cell) appendAndRead(ctx context.Context, own record) (counts bool, err error) {
	if err := c.append(ctx, own); err != nil {
		return false, err
	}
	defer waiting.For(ctx, "the broker to deliver a record", "record", c.stream).End()
	search, cancel := context.WithTimeout(ctx, readBackTimeout)
	defer cancel()
	for found, stall := false, scan.FirstStall; !found && err == nil; {
		var more bool
		more, err = c.follow(search, stall, func(r record, applied bool) {
			if !found && r.ID == own.ID && r.Probe == own.Probe {
				found, counts = true, applied
			}
		})
		if !more {
			c.follower.close()
			stall *= 2
		}
	}
	if err != nil && search.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: a record did not come back, as when the replica trails or a policy removes it at once", transport.ErrUnavailable)
	}
	return counts, err
}

// follow applies the next records, and reports whether any came in time.
func (c *Cell) follow(ctx context.Context, wait time.Duration, visit func(r record, applied bool)) (bool, error) {
	messages, err := c.follower.next(ctx, c.known.end, wait)
	for i := range messages {
		m := &messages[i]
		if m.Offset < c.known.end {
			continue
		}
		r, err := parseRecord(m)
		if err != nil {
			return false, err
		}
		visit(r, c.known.apply(r, m.Offset))
	}
	return len(messages) > 0, err
}

func (c *Cell) append(ctx context.Context, r record) error {
	defer waiting.For(ctx, "the broker to confirm a record, which it does not during an alarm or without a quorum", "record", c.stream).End()
	c.locate(ctx)
	r.Version, r.Label = version, c.label
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	batch := c.link.NewBatch()
	batch.Append(transport.Message{Body: body})
	if err := c.link.Send(ctx, batch); err != nil {
		return err
	}
	_, err = c.link.Confirmed(ctx)
	return err
}

// withLink runs work with the lock held and the link open, and tells it whether the
// stream had to be created. After a failure the link is dropped, since a confirm may
// still be owed on it.
func (c *Cell) withLink(ctx context.Context, work func(created bool) error) error {
	if err := c.lock.Acquire(ctx); err != nil {
		return err
	}
	defer c.lock.Release()
	created, err := c.open(ctx)
	if err == nil {
		err = work(created)
	}
	if err != nil {
		c.drop()
	}
	if errors.Is(err, transport.ErrStreamNotFound) && !errors.Is(err, transport.ErrNotStream) {
		// Not yet known on this node, or deleted just now. The next use declares it.
		return fmt.Errorf("%w: %q is not ready", transport.ErrUnavailable, c.stream)
	}
	return c.explain(err)
}

func (c *Cell) open(ctx context.Context) (created bool, err error) {
	if c.link != nil {
		return false, nil
	}
	config := transport.PublisherConfig{Stream: c.stream}
	c.link, err = c.transport.OpenPublisher(ctx, config)
	if !errors.Is(err, transport.ErrStreamNotFound) {
		return false, err
	}
	if err := streamname.CheckNew(c.transport, c.stream); err != nil {
		return false, err
	}
	err = c.transport.Declare(ctx, transport.Declaration{Name: c.stream, MaxBytes: maxBytes, SegmentBytes: segmentBytes})
	if err == nil {
		c.link, err = c.transport.OpenPublisher(ctx, config)
	}
	return true, err
}

func (c *Cell) drop() {
	c.follower.close()
	if c.link != nil {
		c.link.Close()
	}
	c.link, c.known = nil, nil
}

func (c *Cell) explain(err error) error {
	switch {
	case errors.Is(err, transport.ErrAccessDenied):
		return fmt.Errorf("%q needs configure, read and write permission, and over AMQP write on amq.default: %w", c.stream, err)
	case errors.Is(err, transport.ErrUnreadable):
		// The records are plain, but a read can collide with a new segment.
		return fmt.Errorf("%w: %q: %s", transport.ErrUnavailable, c.stream, err.Error())
	case err != nil:
		return fmt.Errorf("%q: %w", c.stream, err)
	}
	return nil
}

// Remove deletes the stream.
func (c *Cell) Remove(ctx context.Context) error {
	err := c.transport.Delete(ctx, c.stream)
	if !errors.Is(err, transport.ErrStreamNotFound) {
		return c.explain(err)
	}
	return nil
}

// Close frees the links, once calls under way have returned. The cell can be used
// again.
func (c *Cell) Close() {
	_ = c.lock.Acquire(context.Background()) // cannot fail
	defer c.lock.Release()
	c.drop()
}
