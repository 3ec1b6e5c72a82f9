// Package backlog tells what a reader's lag in offsets does not: how old the messages
// are that it has yet to handle, and whether retention has taken some.
package backlog

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

const (
	// patience ends the wait for a message that was removed after the place was read.
	patience = 30 * time.Second
	// trust is how long a time is used again unchecked. Only a stream that is created
	// again can make it wrong.
	trust = time.Minute
	// atOnce bounds the partitions that a meter measures, as over AMQP each takes several channels.
	atOnce = 32
)

// Backlog is a reader's, in one partition.
type Backlog struct {
	// Age is how long ago the broker stored the oldest message after the checkpoint, in
	// whole seconds by this machine's clock. It is 0 if there is none.
	Age time.Duration
	// Overtaken is set if retention has removed offsets after the checkpoint.
	Overtaken bool
	// Err is why the rest is not known.
	Err error
}

// Meter is safe for concurrent use. It remembers the times that it found, which spares
// it the search over AMQP for a reader that stands still.
type Meter struct {
	turns *semaphore.Weighted
	found sync.Map // of finding, by offsets.Key
}

// NewMeter returns one that knows nothing yet.
func NewMeter() *Meter { return &Meter{turns: semaphore.NewWeighted(atOnce)} }

// finding is when the first message from an offset on was stored, and when that was found out.
type finding struct {
	from       uint64
	stored, at time.Time
}

// Measure returns the backlog at each of a reader's places. It writes nothing.
func (m *Meter) Measure(ctx context.Context, t transport.Transport, reader string, places []streams.Place) []Backlog {
	backlogs := make([]Backlog, len(places))
	_ = wake.ForEach(ctx, len(places), func(ctx context.Context, i int) error {
		err := m.inTurn(ctx, func(ctx context.Context) (err error) {
			backlogs[i], err = m.measure(ctx, t, reader, places[i])
			return err
		})
		if err != nil {
			backlogs[i].Err = fmt.Errorf("find the age of what %q has yet to handle in %q: %w", reader, places[i].Stream, err)
		}
		return nil // one partition's failure must not end the others
	})
	return backlogs
}

func (m *Meter) inTurn(ctx context.Context, work func(context.Context) error) error {
	if err := m.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.turns.Release(1)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return retry.Call(ctx, func() error { return work(ctx) })
}

func (m *Meter) measure(ctx context.Context, t transport.Transport, reader string, p streams.Place) (b Backlog, err error) {
	switch {
	case p.Checkpoint == nil:
	case p.Next == 0 && p.Checkpoint.Next > 0: // retention may have left nothing but the broker's own entries
		oldest, _, err := t.Resolve(ctx, p.Stream, transport.Position{Kind: transport.AtFirst})
		return Backlog{Overtaken: oldest > p.Checkpoint.Next}, err
	case p.Checkpoint.Next < p.First:
		b.Overtaken, err = cursor.Overtaken(ctx, t, p.Stream, *p.Checkpoint)
	}
	if err != nil || p.Lag == 0 {
		return b, err
	}
	key, now := offsets.Key{Stream: p.Stream, Reader: reader}, time.Now().Truncate(time.Second)
	remembered, _ := m.found.Load(key)
	f, _ := remembered.(finding)
	if from := p.Next - p.Lag; from != f.from || now.Sub(f.at) >= trust {
		stored, err := scan.StoredAt(ctx, t, p.Stream, from, now, f.stored)
		if err != nil {
			return b, err
		}
		f = finding{from, stored, now}
		m.found.Store(key, f)
	}
	b.Age = now.Sub(f.stored)
	return b, nil
}
