package cursor

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/runnel/runnel/internal/bundle"
	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// unbounded is the stop of a reader that follows its stream.
const unbounded = math.MaxUint64

// Position is a place in a stream as a user gives it.
type Position struct {
	Kind   Kind
	Offset uint64    // for AtOffset
	Count  int       // for AtTail
	Time   time.Time // for AtTime
}

// Kind tells how to read a Position. Package streams documents each.
type Kind uint8

// The kinds of position. As a start, Unset is AtEnd. As a stop, it is never reached.
const (
	Unset Kind = iota
	AtEnd
	AtFirst
	AtLast
	AtTail
	AtOffset
	AtTime
)

func (p Position) isNext() bool { return p.Kind == Unset || p.Kind == AtEnd }

// WholeSecond rounds a time down to what both protocols can seek by.
func WholeSecond(t time.Time) time.Time { return time.Unix(t.Unix(), 0).UTC() }

// Locate returns the checkpoint of a reader that begins at a position.
func Locate(ctx context.Context, t transport.Transport, stream string, from Position) (offsets.Checkpoint, error) {
	return (&locator{transport: t, stream: stream}).start(ctx, from)
}

// locator turns positions in one stream into offsets, all against the same end.
type locator struct {
	transport transport.Transport
	stream    string
	selects   func(*transport.Message) bool // nil selects all

	asked  time.Time // for the end; zero until it is known
	end    transport.End
	endErr error // ErrUnreadable, if the last chunk is
}

func (l *locator) findEnd(ctx context.Context) (transport.End, error) {
	if l.asked.IsZero() {
		asked := time.Now()
		err := retry.WhileUnreadable(func() (err error) {
			l.end, err = l.transport.End(ctx, l.stream)
			return err
		})
		if err != nil && !errors.Is(err, transport.ErrUnreadable) {
			return l.end, err
		}
		l.asked, l.endErr = asked, err
	}
	return l.end, l.endErr
}

// clockSlack allows for a broker whose clock is behind ours.
const clockSlack = time.Minute

// start pins a position as the checkpoint of a reader that begins there.
func (l *locator) start(ctx context.Context, from Position) (offsets.Checkpoint, error) {
	switch from.Kind {
	case AtOffset:
		return offsets.Checkpoint{Next: from.Offset}, nil
	case AtFirst:
		offset, _, err := l.resolve(ctx, from)
		return offsets.Checkpoint{Next: offset}, err
	case AtLast: // before the end, or a newer chunk could put it past that
		if offset, found, err := l.resolve(ctx, from); err != nil || found {
			return offsets.Checkpoint{Next: offset}, err
		}
	}
	// The end comes first, so that what is stored meanwhile is not passed over.
	end, err := l.findEnd(ctx)
	if errors.Is(err, transport.ErrUnreadable) && from.isNext() {
		return offsets.Checkpoint{Since: WholeSecond(l.asked)}, nil
	}
	if err != nil {
		return offsets.Checkpoint{}, err
	}
	var (
		offset uint64
		found  bool
	)
	switch {
	case end.Next == 0 && end.Exact: // retention may have left no message
		offset, _, err = l.resolve(ctx, Position{Kind: AtFirst})
		found = true
	case end.Next == 0:
	case from.Kind == AtTail:
		if start, found, err := l.tail(ctx, from.Count, end.Next); err != nil || found {
			return start, err
		}
	case from.Kind == AtTime:
		offset, found, err = l.resolve(ctx, from)
	}
	if err != nil || found {
		return offsets.Checkpoint{Next: offset}, err
	}
	mark := scan.AtEnd(end)
	start := offsets.Checkpoint{Next: mark.Next, Fingerprint: mark.Fingerprint}
	if guessedEmpty := end.Next == 0 && !end.Exact; guessedEmpty {
		// Offset 0 would replay the whole stream if the guess is wrong.
		start.Since = WholeSecond(l.asked.Add(-clockSlack))
		if from.Kind == AtTime && from.Time.Before(start.Since) {
			start.Since = from.Time
		}
	}
	return start, nil
}

// stop returns the offset before which a reader ends.
func (l *locator) stop(ctx context.Context, until Position) (uint64, error) {
	switch until.Kind {
	case Unset:
		return unbounded, nil
	case AtOffset:
		return until.Offset + 1, nil
	}
	end, err := l.findEnd(ctx)
	if errors.Is(err, transport.ErrUnreadable) && until.Kind == AtEnd {
		return unbounded, nil // the reader delivers what it can, and fails there
	}
	if err != nil || until.Kind == AtEnd || end.Next == 0 {
		return end.Next, err
	}
	offset, found, err := l.resolve(ctx, until)
	if !found {
		offset = end.Next
	}
	return offset, err
}

func (l *locator) resolve(ctx context.Context, p Position) (uint64, bool, error) {
	at := transport.Position{Kind: transport.AtTime, Time: p.Time}
	switch p.Kind {
	case AtFirst:
		at = transport.Position{Kind: transport.AtFirst}
	case AtLast:
		at = transport.Position{Kind: transport.AtLast}
	}
	return l.transport.Resolve(ctx, l.stream, at)
}

// firstTailRange is small, as one offset may be a bundle of thousands.
const firstTailRange = 16

// tail counts messages back from the end, since offsets have gaps. A split
// message counts where it ends, and a bundle for all that it holds.
func (l *locator) tail(ctx context.Context, wanted int, end uint64) (start offsets.Checkpoint, found bool, err error) {
	if wanted == 0 {
		return start, false, nil
	}
	var (
		bundles bundle.Reader
		latest  []checkpoint.Bundle // of the current range, with no more than is wanted
		total   int
	)
	err = scan.Backward(ctx, l.transport, l.stream, 0, end, uint64(min(wanted, firstTailRange)), func(m *transport.Message) {
		if !split.EndsMessage(m) || l.selects != nil && !l.selects(m) {
			return
		}
		stored := checkpoint.Bundle{Mark: scan.Mark{Next: m.Offset + 1}, Count: 1}
		if bundle.Is(m) && bundles.Open(m) == nil {
			stored = checkpoint.Bundle{Mark: scan.After(m), Count: bundles.Left()}
		}
		latest, total = append(latest, stored), total+stored.Count
		for total-latest[0].Count >= wanted {
			latest, total = latest[1:], total-latest[0].Count
		}
	}, func() bool {
		if len(latest) > 0 {
			start, found = offsets.Checkpoint{Next: latest[0].Next - 1}, true
		}
		if total > wanted {
			start = latest[0].After(total - wanted - 1).Checkpoint()
		}
		wanted, latest, total = wanted-total, nil, 0
		return wanted <= 0
	})
	return start, found, err
}
