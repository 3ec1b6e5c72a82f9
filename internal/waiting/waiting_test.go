package waiting_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/internal/waiting"
)

type lines struct {
	mu   sync.Mutex
	seen []string
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), " level=")
	l.seen = append(l.seen, text)
	return len(line), nil
}

// logged returns what work logs, on a fake clock.
func logged(t *testing.T, work func(context.Context)) []string {
	var log lines
	synctest.Test(t, func(t *testing.T) {
		work(waiting.WithLog(t.Context(), slog.New(slog.NewTextHandler(&log, nil))))
		time.Sleep(time.Hour)
	})
	return log.seen
}

func TestShortWaitIsSilent(t *testing.T) {
	assert.Empty(t, logged(t, func(ctx context.Context) {
		defer waiting.For(ctx, "a lock").End()
		time.Sleep(4 * time.Second)
	}))
}

func TestLongWaitIsRecalledEverMoreRarely(t *testing.T) {
	assert.Equal(t, []string{
		`WARN msg="runnel: waiting for a lock" name=p for=5s`,
		`WARN msg="runnel: waiting for a lock" name=p for=20s error=refused`,
		`WARN msg="runnel: waiting for a lock" name=p for=1m20s error=refused`,
		`INFO msg="runnel: no longer waiting for a lock" name=p after=5m0s`,
	}, logged(t, func(ctx context.Context) {
		wait := waiting.For(ctx, "a lock", "name", "p")
		defer wait.End()
		time.Sleep(10 * time.Second)
		wait.Because(errors.New("refused"))
		time.Sleep(290 * time.Second)
	}))
}

func TestStepsThatLastSpeakOnceForTheCall(t *testing.T) {
	assert.Equal(t, []string{
		`WARN msg="runnel: waiting for a lock" for=5s`,
		`INFO msg="runnel: no longer waiting for a lock" after=10s`,
	}, logged(t, func(ctx context.Context) {
		defer waiting.For(ctx, "the broker").End()
		time.Sleep(time.Second)
		for range 100 {
			defer waiting.For(ctx, "a lock").End()
		}
		time.Sleep(10 * time.Second)
	}))
}

func TestQuickStepsDoNotHideTheCall(t *testing.T) {
	assert.Contains(t, logged(t, func(ctx context.Context) {
		defer waiting.For(ctx, "the broker").End()
		for range 10 {
			step := waiting.For(ctx, "a connection")
			time.Sleep(time.Second)
			step.End()
		}
	}), `WARN msg="runnel: waiting for the broker" for=5s`)
}

func TestWatchReportsOnlyAStandstill(t *testing.T) {
	assert.Equal(t, []string{
		`WARN msg="runnel: waiting for confirms" for=5s`,
		`INFO msg="runnel: no longer waiting for confirms" after=10s`,
	}, logged(t, func(ctx context.Context) {
		var stalled atomic.Bool
		go waiting.Watch(ctx, "confirms", stalled.Load)
		time.Sleep(time.Minute + time.Second/2)
		for _, length := range []time.Duration{3, 3, 3, 10} {
			stalled.Store(true)
			time.Sleep(length * time.Second)
			stalled.Store(false)
			time.Sleep(time.Second)
		}
	}))
}
