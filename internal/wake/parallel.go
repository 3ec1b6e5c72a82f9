package wake

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// parallelism bounds the partitions that are set up or queried at once.
	parallelism = 32
	// exitGrace is ample for a goroutine that is not stuck in a user's callback.
	exitGrace = 200 * time.Millisecond
)

// ForEach runs work for the indexes below n, side by side. The first error ends
// the others' context, and is returned.
func ForEach(ctx context.Context, n int, work func(ctx context.Context, i int) error) error {
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(parallelism)
	for i := range n {
		all.Go(func() error { return work(ctx, i) })
	}
	return all.Wait()
}

// Go runs work on a goroutine. The result ends work's context, and waits for it.
func Go(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// AwaitExit gives goroutines that were told to stop a moment to do so.
func AwaitExit(group *sync.WaitGroup) {
	ctx, exited := context.WithTimeout(context.Background(), exitGrace)
	go func() {
		group.Wait()
		exited()
	}()
	<-ctx.Done()
}
