package streams

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// slowDeclarer takes a second over a super stream, and counts those that overlap.
type slowDeclarer struct {
	transport.Transport
	busy, overlaps atomic.Int64
}

func (s *slowDeclarer) Declare(ctx context.Context, d transport.Declaration) error {
	if d.Partitions > 0 {
		if s.busy.Add(1) > 1 {
			s.overlaps.Add(1)
		}
		defer s.busy.Add(-1)
		time.Sleep(time.Second)
	}
	return s.Transport.Declare(ctx, d)
}

func TestOneClientAtATimeCreatesASuperStream(t *testing.T) {
	lock := sidename.For("declare", "s", "turn")
	for _, leftByACrash := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			backend := &slowDeclarer{Transport: memory.New()}
			client := New(backend)
			defer client.Close()
			declarers := 5
			if leftByACrash {
				require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: lock, MaxBytes: 1}))
				declarers = 1
			}
			var all sync.WaitGroup
			for range declarers {
				all.Go(func() {
					assert.NoError(t, client.Declare(t.Context(), "s", StreamConfig{MaxAge: time.Hour, Partitions: 3}))
				})
			}
			all.Wait()
			assert.Zero(t, backend.overlaps.Load())
			for name, want := range map[string]bool{"s": true, lock: false} {
				exists, err := client.Exists(t.Context(), name)
				require.NoError(t, err)
				assert.Equal(t, want, exists, name)
			}
		})
	}
}

// noDeleter is a user who may declare, but not delete.
type noDeleter struct{ transport.Transport }

func (noDeleter) Delete(context.Context, string) error { return ErrAccessDenied }

func TestAStaleLockThatCannotBeDeletedDoesNotBlockTheName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, start := New(noDeleter{memory.New()}), time.Now()
		defer client.Close()
		require.NoError(t, client.transport.Declare(t.Context(), transport.Declaration{Name: sidename.For("declare", "s", "turn"), MaxBytes: 1}))
		require.NoError(t, client.Declare(t.Context(), "s", StreamConfig{MaxAge: time.Hour, Partitions: 3}))
		assert.Greater(t, time.Since(start), staleLock)
		partitions, err := client.transport.Partitions(t.Context(), "s")
		require.NoError(t, err)
		assert.Len(t, partitions, 3)
	})
}
