// Package wake has the small waiting primitives that links and loops share.
package wake

import (
	"context"
	"time"
)

// Signal tells one waiting goroutine to look at shared state again. Signals
// sent while nobody waits collapse into one.
type Signal chan struct{}

// NewSignal returns a signal with nothing pending.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns nil after a Notify, or the error of ctx.
func (s Signal) Wait(ctx context.Context) error {
	select {
	case <-s:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Lock is a mutex that a context can give up on.
type Lock chan struct{}

// NewLock returns an unlocked lock.
func NewLock() Lock { return make(Lock, 1) }

// Acquire takes the lock, or returns the error of ctx.
func (l Lock) Acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil { // or else select might pick the lock
		return err
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release unlocks.
func (l Lock) Release() { <-l }

// Sleep waits for d, or returns the error of ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Either returns a context with the values of ctx that ends when ctx or other
// does.
func Either(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Await waits for done to be closed, or returns the error of ctx if it is still
// open when that ends.
func Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return ctx.Err()
	}
}
