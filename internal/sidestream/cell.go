// Package sidestream keeps one JSON value in a small stream, where both
// protocols can reach it. The last value appended wins. Retention goes by size
// alone, so the value stays however long it is idle.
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
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// The newest segment may hold only the broker's list of AMQP writers, of up to
	// 15 kB. So a segment must be much larger than that, and several must fit.
	segmentBytes = 50_000
	maxBytes     = 4 * segmentBytes
	// probeTimeout ends the search for a probe that retention has removed.
	probeTimeout = 20 * time.Second
)

// Cell is safe for concurrent use. It does not retry.
type Cell struct {
	transport transport.Transport
	stream    string

	lock    wake.Lock
	link    transport.Publisher
	created bool // by this cell, and not yet loaded
}

// New returns the cell in a stream that is declared on first use.
func New(t transport.Transport, stream string) *Cell {
	return &Cell{transport: t, stream: stream, lock: wake.NewLock()}
}

// Peek returns the value, or nil, without writing. On a replica it may be stale.
func (c *Cell) Peek(ctx context.Context) (json.RawMessage, error) {
	known, _, err := c.readToEnd(ctx)
	if errors.Is(err, transport.ErrStreamNotFound) {
		return nil, nil
	}
	return known.value, c.explain(err)
}

func (c *Cell) readToEnd(ctx context.Context) (known newest, end transport.End, err error) {
	if end, err = c.transport.End(ctx, c.stream); err != nil || end.Last == nil {
		return known, end, err
	}
	probe, err := known.see(end.Last)
	if err != nil || probe == "" {
		return known, end, err
	}
	// A value may have been stored while that probe was on its way.
	from := uint64(0)
	if known.value != nil {
		from = known.origin + 1
	}
	var bad error
	err = scan.Range(ctx, c.transport, c.stream, from, end.Next, func(m *transport.Message) {
		_, err := known.see(m)
		bad = cmp.Or(bad, err)
	})
	return known, end, cmp.Or(err, bad)
}

// Load returns the value, or nil, and is never stale. Where the transport cannot
// vouch for the end, it appends a probe and reads up to that.
func (c *Cell) Load(ctx context.Context) (value json.RawMessage, err error) {
	err = c.withLink(ctx, func() (err error) {
		var (
			known newest
			end   transport.End
		)
		// Finding a stream empty can be slow, and one just declared almost surely is.
		if !c.created {
			if known, end, err = c.readToEnd(ctx); err != nil {
				return err
			}
		}
		if !end.Exact {
			err = c.readToProbe(ctx, &known, end.Next)
		}
		c.created, value = false, known.value
		return err
	})
	return value, err
}

func (c *Cell) readToProbe(ctx context.Context, known *newest, from uint64) error {
	id := rand.Text()
	if err := c.append(ctx, record{Probe: id, Origin: known.origin, Value: known.value}); err != nil {
		return err
	}
	search, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var bad error
	err := scan.Forward(search, c.transport, c.stream, from, func(m *transport.Message) bool {
		var probe string
		probe, bad = known.see(m)
		return bad == nil && probe != id
	})
	if err != nil && search.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: a probe did not come back", transport.ErrUnavailable)
	}
	return cmp.Or(err, bad)
}

// Store replaces the value with the JSON form of value, and waits for the
// broker's confirm.
func (c *Cell) Store(ctx context.Context, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.withLink(ctx, func() error {
		c.created = false
		return c.append(ctx, record{Value: encoded})
	})
}

func (c *Cell) append(ctx context.Context, r record) error {
	r.Version = version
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

// withLink runs work with the lock held and the link open. After a failure the
// link is dropped, since a confirm may still be owed on it.
func (c *Cell) withLink(ctx context.Context, work func() error) error {
	if err := c.lock.Acquire(ctx); err != nil {
		return err
	}
	defer c.lock.Release()
	err := c.open(ctx)
	if err == nil {
		err = work()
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

func (c *Cell) open(ctx context.Context) (err error) {
	if c.link != nil {
		return nil
	}
	config := transport.PublisherConfig{Stream: c.stream}
	if c.link, err = c.transport.OpenPublisher(ctx, config); !errors.Is(err, transport.ErrStreamNotFound) {
		return err
	}
	err = c.transport.Declare(ctx, transport.Declaration{Name: c.stream, MaxBytes: maxBytes, SegmentBytes: segmentBytes})
	if err != nil {
		return err
	}
	c.created = true
	c.link, err = c.transport.OpenPublisher(ctx, config)
	return err
}

func (c *Cell) drop() {
	if c.link != nil {
		c.link.Close()
		c.link = nil
	}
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
	if err := c.transport.Delete(ctx, c.stream); !errors.Is(err, transport.ErrStreamNotFound) {
		return c.explain(err)
	}
	return nil
}

// Close frees the link, once calls under way have returned. The cell can be used
// again.
func (c *Cell) Close() {
	_ = c.lock.Acquire(context.Background()) // cannot fail
	defer c.lock.Release()
	c.drop()
}
