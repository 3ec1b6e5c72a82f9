// Package retry decides which failures to try again, and how soon. Backends and
// stores never retry, so every such decision is made here.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// The first pause is short, as most breaks are one lost connection. The
	// longest keeps a broker that is down from being flooded.
	firstPause   = 10 * time.Millisecond
	longestPause = 2 * time.Second
	// callLimit outlasts an election, and the restart of a node.
	callLimit = 30 * time.Second
	// connectionLimit outlasts the closing of our own connections, which count until then.
	connectionLimit = 3 * time.Second
	// Rechecks is how many more times an error that may be false must occur
	// before it is believed.
	Rechecks = 3
)

// ErrChannelLimit is a channel too many, for which the broker closes the connection. A
// second try would succeed at the cost of the links that shared it, so Call makes none.
var ErrChannelLimit = fmt.Errorf("%w", transport.ErrConnectionLimit)

// Backoff paces tries: the first at once, then with growing, jittered pauses.
type Backoff struct {
	pause time.Duration
}

// Wait sleeps until the next try, or returns the error of ctx.
func (b *Backoff) Wait(ctx context.Context) error {
	pause := b.pause
	b.pause = min(max(2*pause, firstPause), longestPause)
	return wake.Sleep(ctx, pause/2+rand.N(pause/2+1))
}

// Call runs call again while it fails with ErrUnavailable, for up to 30 seconds.
// It is a wait in the sense of package waiting.
func Call(ctx context.Context, call func() error) error { return within(ctx, limitFor, call) }

// limitFor is short for a limit on connections, which seldom passes by itself.
func limitFor(err error) time.Duration {
	switch {
	case errors.Is(err, ErrChannelLimit):
		return 0
	case errors.Is(err, transport.ErrConnectionLimit):
		return connectionLimit
	}
	return callLimit
}

// Forever is Call without the time limit.
func Forever(ctx context.Context, call func() error) error {
	return within(ctx, func(error) time.Duration { return math.MaxInt64 }, call)
}

func within(ctx context.Context, limit func(error) time.Duration, call func() error) error {
	wait := waiting.For(ctx, "the broker")
	defer wait.End()
	err := WhileUnreadable(call)
	for pace, since := (Backoff{}), time.Now(); errors.Is(err, transport.ErrUnavailable) && time.Since(since) < limit(err); {
		passing := err
		wait.Because(passing)
		if err = pace.Wait(ctx); err == nil {
			err = WhileUnreadable(call)
		}
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("%w, after: %w", ctx.Err(), passing)
		}
	}
	return err
}

// WhileUnreadable tries a few more times after ErrUnreadable, since the data of
// another link on the same connection may have been the cause.
func WhileUnreadable(call func() error) error {
	err := call()
	for i := 0; i < Rechecks && errors.Is(err, transport.ErrUnreadable); i++ {
		err = call()
	}
	return err
}

// Each runs work for the indexes below n side by side, each as Call does.
func Each(ctx context.Context, n int, work func(ctx context.Context, i int) error) error {
	return wake.ForEach(ctx, n, func(ctx context.Context, i int) error {
		return Call(ctx, func() error { return work(ctx, i) })
	})
}
