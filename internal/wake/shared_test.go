package wake

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCallersShareACallThatBeganAfterTheyAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			shared  Shared[time.Time]
			calls   atomic.Int32
			callers sync.WaitGroup
		)
		for i := range 100 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				// Every third gives up, whether or not it is the one who calls.
				ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{20 * time.Millisecond, time.Hour, time.Hour}[i%3])
				defer cancel()
				asked := time.Now()
				began, err := shared.Do(ctx, func(ctx context.Context) (time.Time, error) {
					calls.Add(1)
					return time.Now(), Sleep(ctx, 50*time.Millisecond)
				})
				assert.Equal(t, i%3 == 0, err != nil)
				assert.False(t, err == nil && began.Before(asked))
			})
		}
		callers.Wait()
		assert.Less(t, calls.Load(), int32(40))
	})
}
