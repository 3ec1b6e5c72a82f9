package wake

import (
	"context"
	"sync"
)

// Shared lets concurrent callers share the calls of a function. Each gets the result of a
// call that began after it asked, so a result is never older than the question. The zero
// value is ready for use.
type Shared[T any] struct {
	mu      sync.Mutex
	next    *round[T] // it has not begun
	current *round[T]
}

type round[T any] struct {
	done   chan struct{}
	result T
	err    error
	// abandoned is set if the context of the caller who made the call ended.
	abandoned bool
}

// Do returns the result of call, whether this caller makes it or another does.
func (s *Shared[T]) Do(ctx context.Context, call func(context.Context) (T, error)) (result T, err error) {
	for {
		r, leads, err := s.join(ctx)
		switch {
		case err != nil:
			return result, err
		case leads:
			r.result, r.err = call(ctx)
			r.abandoned = r.err != nil && ctx.Err() != nil
			s.mu.Lock()
			s.current = nil
			s.mu.Unlock()
			close(r.done)
			return r.result, r.err
		}
		if err := Await(ctx, r.done); err != nil {
			return result, err
		}
		if !r.abandoned {
			return r.result, r.err
		}
	}
}

// join waits until the next round begins. The first caller to find it due leads it.
func (s *Shared[T]) join(ctx context.Context) (r *round[T], leads bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = &round[T]{done: make(chan struct{})}
	}
	r = s.next
	for err == nil && s.next == r {
		current := s.current
		if current == nil {
			s.next, s.current = nil, r
			return r, true, nil
		}
		s.mu.Unlock()
		err = Await(ctx, current.done)
		s.mu.Lock()
	}
	return r, false, err
}
