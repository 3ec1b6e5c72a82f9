package official

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/transport"
)

// vendorCloseDelay lets the vendor's client close a broken link by itself first. Two
// closes of a producer at once can panic in its goroutines.
const vendorCloseDelay = 100 * time.Millisecond

// session is one of the vendor's environments. Its calls take no context, and a
// hang in one holds locks that the others need. So each link has a session of
// its own, and a session is given up at the first failure.
type session struct {
	env     *stream.Environment
	seed    endpoint.Endpoint
	expires time.Time

	life   context.Context // its cause is the error of every later call
	end    context.CancelCauseFunc
	inUse  sync.RWMutex // closing during a call can panic, or redial afterwards
	closed chan struct{}
}

// newSession makes a session that closes env when it ends.
func (t *Transport) newSession(env *stream.Environment, seed endpoint.Endpoint, login transport.Credentials) *session {
	s := &session{env: env, seed: seed, expires: login.Expires, closed: make(chan struct{})}
	s.life, s.end = context.WithCancelCause(t.life)
	t.mu.Lock()
	t.sessions[s] = struct{}{}
	t.mu.Unlock()
	context.AfterFunc(s.life, func() {
		if errors.Is(context.Cause(s.life), transport.ErrUnavailable) {
			time.Sleep(vendorCloseDelay)
		}
		s.inUse.Lock()
		<-start(func() (nothing, error) { return nothing{}, env.Close() })
		s.inUse.Unlock()
		t.mu.Lock()
		delete(t.sessions, s)
		t.mu.Unlock()
		close(s.closed)
	})
	return s
}

// lost ends the session as a broken link, and returns why it ended.
func (s *session) lost(reason error) error {
	s.end(s.seed.LostError(withoutURI(reason)))
	return context.Cause(s.life)
}

// Close ends the session. Its connections close in the background.
func (s *session) Close() error {
	s.end(transport.ErrClosed)
	return nil
}

type nothing = struct{}

type outcome[T any] struct {
	value T
	err   error
}

// start runs vendor code on a goroutine that the caller may abandon. That code
// panics on a reply that is cut short.
func start[T any](f func() (T, error)) <-chan outcome[T] {
	done := make(chan outcome[T], 1)
	go func() {
		var result outcome[T]
		defer func() {
			if cause := recover(); cause != nil {
				result.err = fmt.Errorf("the official client panicked: %v", cause)
			}
			done <- result
		}()
		result.value, result.err = f()
	}()
	return done
}

// request runs a call that the broker should answer at once.
func request[T any](ctx context.Context, s *session, f func(*stream.Environment) (T, error)) (T, error) {
	watchdog := time.AfterFunc(s.seed.Options.DialTimeout, func() { _ = s.lost(errors.New("no answer in time")) })
	return await(ctx, s, f, func() { watchdog.Stop() })
}

// await runs f until it returns, or ctx or the session ends. Any failure but a
// refusal ends the session. finished is called once f is not running.
func await[T any](ctx context.Context, s *session, f func(*stream.Environment) (T, error), finished func()) (none T, err error) {
	done := start(func() (T, error) {
		defer finished()
		s.inUse.RLock()
		defer s.inUse.RUnlock()
		if ctx.Err() != nil || s.life.Err() != nil {
			return none, errSkipped
		}
		return f(s.env)
	})
	select {
	case result := <-done:
		if result.err == nil {
			return result.value, nil
		}
		if err := asRefusal(result.err); err != nil {
			return none, err
		}
		if !errors.Is(result.err, errSkipped) {
			return none, s.lost(result.err)
		}
	case <-ctx.Done():
	case <-s.life.Done():
	}
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	return none, context.Cause(s.life)
}

var errSkipped = errors.New("not called")

// ask is request on the shared session.
func ask[T any](ctx context.Context, t *Transport, f func(*stream.Environment) (T, error)) (none T, err error) {
	s, err := t.control(ctx)
	if err != nil {
		return none, err
	}
	return request(ctx, s, f)
}

// change is ask for a call that alters a stream. The vendor's client redials
// inside a call for as long as it takes, so a harmless call goes first: a change
// must not happen long after its caller has given up.
func (t *Transport) change(ctx context.Context, name string, f func(*stream.Environment) error) error {
	s, err := t.control(ctx)
	if err != nil {
		return err
	}
	_, err = request(ctx, s, func(env *stream.Environment) (nothing, error) {
		if _, err := env.StreamMetaData(name); err != nil && asRefusal(err) == nil {
			return nothing{}, err
		}
		if ctx.Err() != nil || s.life.Err() != nil {
			return nothing{}, errSkipped
		}
		return nothing{}, f(env)
	})
	return err
}
