package scan

import (
	"context"
	"time"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// countPoll is how often to look for a new count of the broker's.
const countPoll = 250 * time.Millisecond

// HoldsEarlier reports whether the stream has messages from both before and after a
// time, so that retention has removed none of the later ones.
func HoldsEarlier(ctx context.Context, t transport.Transport, stream string, at time.Time) (bool, error) {
	later, found, err := t.Resolve(ctx, stream, transport.Position{Kind: transport.AtTime, Time: at})
	if err != nil || !found {
		return false, err
	}
	first, found, err := t.Resolve(ctx, stream, transport.Position{Kind: transport.AtFirst})
	return found && first < later, err
}

// SeemsWhole reports whether the broker counts an entry for each offset up to the
// last message. That suggests tracking entries before the first message, on a
// backend that cannot see them. It is no proof, as they may also follow the last.
func SeemsWhole(ctx context.Context, t transport.Transport, stream string) (bool, error) {
	before, err := t.End(ctx, stream)
	for began, end := time.Now(), before; err == nil && !end.Exact; end, err = t.End(ctx, stream) {
		whole := end.Next > 0 && end.Held >= end.Next
		if whole || end.Held != before.Held || time.Since(began) >= countRefresh {
			return whole, nil
		}
		if err := wake.Sleep(ctx, countPoll); err != nil {
			return false, err
		}
	}
	return false, err
}
