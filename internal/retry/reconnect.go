package retry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// recheckPause gives a node that answered wrongly the time to finish starting.
const recheckPause = 150 * time.Millisecond

// Reconnector restores one link, over and over. One goroutine uses it at a time.
type Reconnector struct {
	Log *slog.Logger
	// OnError sees the cause of each loss and each failed try, and OnRestored is
	// called when the link is back. Either may be nil.
	OnError    func(error)
	OnRestored func()

	pace    Backoff
	upSince time.Time
}

// Reset marks the link as sound, so that its next failure is retried at once.
// One that keeps breaking before any progress is not.
func (r *Reconnector) Reset() { r.pace = Backoff{} }

// Delay puts the next try off for long enough to recheck an error.
func (r *Reconnector) Delay() { r.pace.pause = max(r.pace.pause, recheckPause) }

// Restore calls open until it succeeds, fails for good or ctx ends.
func (r *Reconnector) Restore(ctx context.Context, cause error, open func() error) error {
	if time.Since(r.upSince) > longestPause {
		r.Reset()
	}
	r.Log.Warn("runnel: link lost, reconnecting", "error", cause)
	down, wait := time.Now(), waiting.For(ctx, "the link to come back")
	defer wait.End()
	for rechecks, tries := Rechecks, 1; ; tries++ {
		wait.Because(cause)
		if r.OnError != nil {
			r.OnError(cause)
		}
		if err := r.pace.Wait(ctx); err != nil {
			return err
		}
		cause = open()
		switch {
		case cause == nil:
			r.upSince = time.Now()
			r.Log.Info("runnel: link restored", "after", time.Since(down).Round(time.Millisecond), "tries", tries)
			if r.OnRestored != nil {
				r.OnRestored()
			}
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(cause, transport.ErrUnavailable):
		case rechecks > 0 && mayBeFalse(cause):
			rechecks--
			r.Delay()
		default:
			return cause
		}
	}
}

// mayBeFalse reports whether a refusal must repeat to count. A node that is
// starting or in an election can deny that a stream or user exists, and the
// certificate files that a URL names can be caught halfway through a renewal.
func mayBeFalse(err error) bool {
	return errors.Is(err, transport.ErrStreamNotFound) || errors.Is(err, transport.ErrAuthentication) || errors.Is(err, transport.ErrInvalidURL)
}
