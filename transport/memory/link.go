package memory

import (
	"context"
	"fmt"
	"sync"

	"github.com/runnel/runnel/transport"
)

// link is what publishers, subscriptions and members share.
type link struct {
	mu         *sync.Mutex
	conn       *Transport
	generation int
	stream     *stream
	closed     bool
}

func (t *Transport) openLink(ctx context.Context, name string) (link, error) {
	s, err := t.find(ctx, name)
	return link{mu: &t.broker.mu, conn: t, generation: t.generation(), stream: s}, err
}

func (l *link) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.stream.wake()
	return nil
}

func (l *link) broken() error {
	switch {
	case l.closed:
		return transport.ErrClosed
	case l.stream.broken != nil:
		return l.stream.broken
	case l.conn.closed:
		return transport.ErrClosed
	case l.wasCut():
		return fmt.Errorf("%w: the connection was cut", transport.ErrUnavailable)
	}
	return nil
}

func (l *link) wasCut() bool { return l.generation != l.conn.generation() }

func (l *link) usable(ctx context.Context) error {
	if err := l.broken(); err != nil {
		return err
	}
	return ctx.Err()
}

// waitUntil releases the lock, which the caller holds, for as long as it waits.
func (l *link) waitUntil(ctx context.Context, ready func() bool) error {
	for {
		if err := l.usable(ctx); err != nil {
			return err
		}
		if ready() {
			return nil
		}
		if l.stream.changed == nil {
			l.stream.changed = make(chan struct{})
		}
		changed := l.stream.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
}
