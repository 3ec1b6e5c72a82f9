package partition

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

const (
	// endMaxAge keeps frequent calls of Stats from loading the broker.
	endMaxAge    = time.Second
	largeMessage = 16 << 10
	// AwaitPosition polls its own progress often, and the store more rarely.
	longestProgressPoll = 50 * time.Millisecond
	storePoll           = 250 * time.Millisecond
)

// Stats is a partition's state. Package streams documents the fields.
type Stats struct {
	Stream   string
	Active   bool
	Position uint64
	InFlight int
	Lag      uint64
}

type cachedEnd struct {
	next    atomic.Uint64
	askedAt atomic.Pointer[time.Time]
	// resting is set while it pays to ask for news before fetching the last chunk again.
	resting atomic.Bool
}

// Stats asks the broker for the stream's end, unless it has lately.
func (p *Partition) Stats(ctx context.Context) Stats {
	if p.progress.State().Active {
		p.refreshEnd(ctx)
	}
	s := p.progress.State()
	if !s.Active {
		return Stats{Stream: p.Stream()}
	}
	lag := max(p.end.next.Load(), s.Fetched, s.Position) - s.Position
	return Stats{Stream: p.Stream(), Active: true, Position: s.Position, InFlight: s.InFlight, Lag: lag}
}

func (p *Partition) refreshEnd(ctx context.Context) {
	asked := p.end.askedAt.Load()
	due := (asked == nil || time.Since(*asked) >= endMaxAge) && p.end.askedAt.CompareAndSwap(asked, new(time.Now()))
	if !due {
		return
	}
	t := p.config.Cursor.Transport
	if p.end.resting.Load() && scan.EndsBefore(ctx, t, p.Stream(), p.end.next.Load()) {
		return
	}
	if end, err := t.End(ctx, p.Stream()); err == nil {
		// Where the end is not exact, finding nothing takes a quiet period.
		worthChecking := end.Last != nil && (end.Exact || len(end.Last.Body) >= largeMessage)
		p.end.resting.Store(p.end.next.Swap(end.Next) == end.Next && worthChecking)
	}
}

// AwaitPosition returns once everything below end is handled: here or, while this
// reader stands by, by its group. It polls, which keeps the path of each message
// free of signals.
func (p *Partition) AwaitPosition(ctx context.Context, end uint64) error {
	var checked uint64
	for pause := time.Millisecond; end > 0; pause = min(2*pause, longestProgressPoll) {
		s := p.progress.State()
		if s.Finished || s.Active && s.Position >= end {
			break
		}
		if s.Active {
			checked = p.cursor.CheckNow(checked)
		} else if p.keeper != nil {
			stored, err := p.peeks.Do(ctx, func(ctx context.Context) (offsets.Checkpoint, error) {
				return checkpoint.Peek(ctx, p.config.Store, p.key)
			})
			if err == nil && checkpoint.PlaceOf(stored).Position() >= end {
				break
			}
			if err != nil && !errors.Is(err, offsets.ErrNoCheckpoint) && !errors.Is(err, transport.ErrUnavailable) {
				return err
			}
			pause = storePoll
		}
		if err := wake.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}
