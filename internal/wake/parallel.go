package wake

import (
	"context"
	"sync"
	"time"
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		all     sync.WaitGroup
		once    sync.Once
		failure error
	)
	slots := make(chan struct{}, parallelism)
	for i := range n {
		slots <- struct{}{}
		all.Go(func() {
			defer func() { <-slots }()
			if err := work(ctx, i); err != nil {
				once.Do(func() { failure = err })
				cancel()
			}
		})
	}
	all.Wait()
	return failure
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
