package retry

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

func TestTheFirstRetryIsAtOnceAndLaterOnesBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Reconnector{Log: slog.New(slog.DiscardHandler)}
		var pauses []time.Duration
		last := time.Now()
		require.NoError(t, r.Restore(t.Context(), transport.ErrUnavailable, func() error {
			if pauses, last = append(pauses, time.Since(last)), time.Now(); len(pauses) < 20 {
				return transport.ErrUnreachable
			}
			return nil
		}))
		assert.Zero(t, pauses[0])
		for i, pause := range pauses[1:] {
			ceiling := min(firstPause<<i, longestPause)
			assert.True(t, ceiling/2 <= pause && pause <= ceiling, "pause %d is %v", i+1, pause)
		}

		succeed := func() error { return nil }
		require.NoError(t, r.Restore(t.Context(), transport.ErrUnavailable, succeed))
		assert.Positive(t, time.Since(last), "a link that breaks before any progress is still paced")
		r.Reset()
		last = time.Now()
		require.NoError(t, r.Restore(t.Context(), transport.ErrUnavailable, succeed))
		assert.Zero(t, time.Since(last))
	})
}

func TestARefusalEndsReconnecting(t *testing.T) {
	for refusal, wantTries := range map[error]int{transport.ErrStreamNotFound: Rechecks + 1, transport.ErrAccessDenied: 1, transport.ErrTLS: 1} {
		synctest.Test(t, func(t *testing.T) {
			r, tries := Reconnector{Log: slog.New(slog.DiscardHandler)}, 0
			assert.ErrorIs(t, r.Restore(t.Context(), transport.ErrUnavailable, func() error { tries++; return refusal }), refusal)
			assert.Equal(t, wantTries, tries, refusal)
		})
	}
}

func TestAOneOffCallGivesUpWithTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down, start := func() error { return transport.ErrUnreachable }, time.Now()
		assert.Equal(t, transport.ErrUnreachable, Call(t.Context(), down))
		assert.InDelta(t, callLimit, time.Since(start), float64(longestPause))

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		err := Forever(ctx, down)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, transport.ErrUnreachable)
	})
}

func TestCallSoonGivesUpAtALimitOnConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.ErrorIs(t, Call(t.Context(), func() error { return transport.ErrConnectionLimit }), transport.ErrConnectionLimit)
		assert.InDelta(t, 4, time.Since(start).Seconds(), 1)
	})
}
