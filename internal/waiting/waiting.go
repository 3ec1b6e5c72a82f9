// Package waiting says in the log what a long wait is for.
//
// A call or a goroutine puts its logger in its context, with WithLog. Whatever may
// block under that context names itself with For, and needs no logger of its own.
package waiting

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	// Patience is how long a wait goes unreported.
	Patience = 5 * time.Second
	// growth spaces the reminders out, so that a standby does not fill the log.
	growth = 4
)

// scope holds the waits that share a logger. They speak with one voice, since one
// is mostly a step of another, or the same wait for another partition.
type scope struct {
	log   *slog.Logger
	attrs []any

	mu     sync.Mutex
	waits  []*Wait // oldest first
	said   string
	saidAt time.Time
}

type scopeKey struct{}

// WithLog returns a context whose long waits are reported to log, with attrs as in slog.
func WithLog(ctx context.Context, log *slog.Logger, attrs ...any) context.Context {
	return context.WithValue(ctx, scopeKey{}, &scope{log: log, attrs: attrs})
}

// Wait is a wait under way. A nil one does nothing.
type Wait struct {
	scope *scope
	what  string
	attrs []any
	began time.Time

	// The scope's lock guards the rest.
	timer    *time.Timer
	cause    error
	reported bool
}

// For begins a wait, which the caller must End. The text completes "waiting for", and
// attrs are as in slog.
func For(ctx context.Context, what string, attrs ...any) *Wait {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &Wait{scope: s, what: what, attrs: attrs, began: time.Now()}
	w.timer = time.AfterFunc(Patience, w.report)
	s.waits = append(s.waits, w)
	return w
}

// ForName is For the lock of a producer's name, which the transports take in different places.
func ForName(ctx context.Context, name string) *Wait {
	return For(ctx, "the producer's name, which another producer holds", "name", name)
}

// Because records the latest failure that prolongs the wait.
func (w *Wait) Because(cause error) {
	if w == nil {
		return
	}
	w.scope.mu.Lock()
	defer w.scope.mu.Unlock()
	w.cause = cause
}

// End ends the wait. Only the first call counts.
func (w *Wait) End() {
	if w == nil {
		return
	}
	s := w.scope
	s.mu.Lock()
	w.timer.Stop()
	s.waits = slices.DeleteFunc(s.waits, func(other *Wait) bool { return other == w })
	reported := w.reported
	w.reported = false
	s.mu.Unlock()
	if reported {
		s.log.Info("runnel: no longer waiting for "+w.what, slices.Concat(s.attrs, w.attrs, []any{"after", w.age()})...)
	}
}

func (w *Wait) age() time.Duration { return time.Since(w.began).Round(time.Second) }

func (w *Wait) report() {
	if what, attrs := w.describe(); what != "" {
		w.scope.log.Warn("runnel: waiting for "+what, attrs...)
	}
}

// describe names the newest wait that has lasted, as that is the most exact. It returns
// "" if there is nothing new to say.
func (w *Wait) describe() (what string, attrs []any) {
	s := w.scope
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.waits, w) {
		return "", nil
	}
	w.timer.Reset((growth - 1) * time.Since(w.began))
	var (
		step  *Wait
		cause error
	)
	for _, other := range s.waits {
		if time.Since(other.began) >= Patience/2 {
			step = other
			if other.cause != nil {
				cause = other.cause
			}
		}
	}
	if step.what == s.said && time.Since(s.saidAt) < time.Since(w.began)/2 {
		return "", nil
	}
	s.said, s.saidAt, step.reported = step.what, time.Now(), true
	attrs = slices.Concat(s.attrs, step.attrs, []any{"for", w.age()})
	if cause != nil {
		attrs = append(attrs, "error", cause)
	}
	return step.what, attrs
}
