// Package memory is a backend that keeps its streams in the process, for the
// unit tests of programs that use Runnel. The URL mem:// gives a client a broker
// of its own. A test that restarts a service, or cuts its links, makes a [Broker]
// and gives each client a connection to it:
//
//	broker := memory.NewBroker()
//	client := streams.New(broker.Connect())
//
// It behaves as a single broker does: it stores each batch as a chunk, applies
// retention by whole segments, deduplicates named publishers, tracks offsets
// and elects active readers. Unlike a broker, it leaves no gaps between
// offsets, never forgets a publisher's sequence, and stores messages unpacked
// and uncompressed whatever the publisher asks for.
//
// It starts no goroutines and no timers, and works under testing/synctest.
package memory

import (
	"context"
	"fmt"

	"github.com/runnel/runnel/transport"
)

// Transport is a connection to a broker in memory. It is safe for concurrent use.
type Transport struct {
	broker *Broker
	// private is set if nothing else can reach the broker.
	private bool
	closed  bool
	cuts    int
}

var (
	_ transport.Transport       = (*Transport)(nil)
	_ transport.OffsetTracker   = (*Transport)(nil)
	_ transport.SequenceTracker = (*Transport)(nil)
	_ transport.Binder          = (*Transport)(nil)
	_ transport.Router          = (*Transport)(nil)
	_ transport.Elector         = (*Transport)(nil)
	_ transport.Spreader        = (*Transport)(nil)
)

// New returns a connection to a broker of its own, whose streams last until Close.
func New() *Transport {
	t := NewBroker().Connect()
	t.private = true
	return t
}

// Name returns "memory".
func (*Transport) Name() string { return "memory" }

// VirtualHost returns "/", so that names have the limit of a broker's default one.
func (*Transport) VirtualHost() string { return "/" }

// End implements [transport.Transport]. Its answer is always exact.
func (t *Transport) End(ctx context.Context, stream string) (transport.End, error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	s, err := t.find(ctx, stream)
	if err != nil {
		return transport.End{}, err
	}
	end := transport.End{Next: s.log.next, Exact: true}
	if chunks := s.log.chunks; len(chunks) > 0 {
		messages := chunks[len(chunks)-1].messages
		last := detach(messages[len(messages)-1])
		end.Last = &last
	}
	return end, nil
}

// Resolve implements [transport.Transport].
func (t *Transport) Resolve(ctx context.Context, stream string, at transport.Position) (offset uint64, found bool, err error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	s, err := t.find(ctx, stream)
	if err != nil {
		return 0, false, err
	}
	offset, err = s.log.seek(at)
	if err != nil || offset == s.log.next {
		return 0, false, err
	}
	return offset, true, nil
}

// Cut breaks the connection's open links with ErrUnavailable, as a network
// failure does. Its members lose their places in their groups, and confirms that
// are on their way are lost, though their batches are stored. New links open at
// once, so producers and readers reconnect.
func (t *Transport) Cut() {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	t.cuts++
	t.broker.dropBrokenLinks()
}

// Close breaks the connection's links. If it came from [New], Close also discards
// every stream.
func (t *Transport) Close() error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	t.closed = true
	t.broker.dropBrokenLinks()
	if t.private {
		for _, s := range t.broker.streams {
			s.discard(transport.ErrClosed)
		}
		clear(t.broker.streams)
		clear(t.broker.superStreams)
	}
	return nil
}

// generation rises with each cut. A link works only in the one that it opened in.
func (t *Transport) generation() int { return t.cuts + t.broker.cuts }

// usable returns why a call cannot start, if it cannot.
func (t *Transport) usable(ctx context.Context) error {
	if t.closed {
		return transport.ErrClosed
	}
	return ctx.Err()
}

func (t *Transport) find(ctx context.Context, name string) (*stream, error) {
	if err := t.usable(ctx); err != nil {
		return nil, err
	}
	s, ok := t.broker.streams[name]
	if !ok {
		return nil, notFound(name)
	}
	return s, nil
}

func notFound(name string) error {
	return fmt.Errorf("%w: %q", transport.ErrStreamNotFound, name)
}
