package crash

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/semaphore"
)

// aloneLimit keeps a handler that waits for another from doing so for ever.
const aloneLimit = time.Minute

const everyone = math.MaxInt32

// Gate lets handlers run together, or one of them alone, so that a crash is blamed on the
// right message.
type Gate struct{ handlers *semaphore.Weighted }

// NewGate returns a gate that no handler has entered.
func NewGate() Gate { return Gate{semaphore.NewWeighted(everyone)} }

// Enter waits while a handler runs alone. Unless it fails, call Leave.
func (g Gate) Enter(ctx context.Context) error { return g.handlers.Acquire(ctx, 1) }

// Leave follows Enter.
func (g Gate) Leave() { g.handlers.Release(1) }

// EnterAlone waits for the other handlers, and keeps them out until leave is called. It
// does each for no longer than a minute.
func (g Gate) EnterAlone(ctx context.Context) (leave func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, aloneLimit)
	defer cancel()
	if g.handlers.Acquire(waiting, everyone) != nil {
		return func() {}, ctx.Err()
	}
	release := func() { g.handlers.Release(everyone) }
	timer := time.AfterFunc(aloneLimit, release)
	return func() {
		if timer.Stop() {
			release()
		}
	}, nil
}
