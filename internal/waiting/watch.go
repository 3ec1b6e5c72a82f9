package waiting

import (
	"context"
	"time"
)

// watchInterval is short beside Patience.
const watchInterval = time.Second

// Watch is For on a path too hot for a timer. It polls until ctx ends, and counts it
// as a wait while stalled keeps returning true.
func Watch(ctx context.Context, what string, stalled func() bool) {
	var wait *Wait
	defer func() { wait.End() }()
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if !stalled() {
			wait.End()
			wait = nil
		} else if wait == nil {
			wait = For(ctx, what)
		}
	}
}
