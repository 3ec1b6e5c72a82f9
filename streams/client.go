package streams

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/crash"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// Client is a connection to one virtual host. It is safe for concurrent use.
//
// Its calls ride out a broken connection or an election, and give up with
// ErrUnavailable after 30 seconds of that unless their context ends sooner.
type Client struct {
	transport    transport.Transport
	log          *slog.Logger
	hooks        Hooks
	closeTimeout time.Duration
	close        func() error
	layouts      map[string]superstream.Layout // never changed
	gate         crash.Gate                    // for all readers with MaxCrashes, as they die together
	warned       sync.Map                      // of warnOnce

	mu        sync.Mutex
	closing   bool
	readers   map[timedCloser]bool
	producers map[timedCloser]bool
}

// New returns a client on any transport, which it closes when it is closed. A
// transport that wraps another must be a [transport.Wrapper].
func New(t transport.Transport, options ...Option) *Client {
	c := newClient(t, newSettings(options))
	_, elects := transport.Find[transport.Elector](t)
	_, deduplicates := transport.Find[transport.SequenceTracker](t)
	if !elects && !deduplicates { // every backend does one or the other
		c.log.Warn("runnel: the transport has no groups and no deduplication; if it wraps another, " +
			"give it the method Unwrap() transport.Transport")
	}
	return c
}

func newClient(t transport.Transport, s settings) *Client {
	c := &Client{
		transport:    superstream.WithLayouts(t, s.layouts),
		layouts:      s.layouts,
		gate:         crash.NewGate(),
		log:          s.Logger,
		hooks:        s.hooks,
		closeTimeout: s.closeTimeout,
		readers:      map[timedCloser]bool{},
		producers:    map[timedCloser]bool{},
	}
	c.close = sync.OnceValue(c.shutDown)
	return c
}

// Transport returns the transport in use. Its Name says which it is. With
// WithBindingKeys or WithBindings it is a [transport.Wrapper] that knows the keys.
func (c *Client) Transport() transport.Transport { return c.transport }

// Close closes the client's readers, then its producers, which their handlers
// may still be using, and then its connections. It returns what those report.
// If there are producers, the readers get half of the time limit for closing.
func (c *Client) Close() error { return c.close() }

// reporting returns a context in which a call on a stream logs its long waits.
func (c *Client) reporting(ctx context.Context, stream string) context.Context {
	return waiting.WithLog(ctx, c.log, "stream", stream)
}

// timedCloser is a producer or reader that can share the client's time limit.
type timedCloser interface {
	closeWithin(limit time.Duration) error
}

func (c *Client) shutDown() error {
	deadline := time.Now().Add(c.closeTimeout)
	c.mu.Lock()
	c.closing = true
	readers, producers := slices.Collect(maps.Keys(c.readers)), slices.Collect(maps.Keys(c.producers))
	c.mu.Unlock()
	share := c.closeTimeout
	if len(producers) > 0 {
		share /= 2
	}
	return errors.Join(closeAll(readers, share), closeAll(producers, time.Until(deadline)), c.transport.Close())
}

func closeAll(children []timedCloser, limit time.Duration) error {
	failures := make([]error, len(children))
	var all sync.WaitGroup
	for i, child := range children {
		all.Go(func() { failures[i] = child.closeWithin(limit) })
	}
	all.Wait()
	return errors.Join(failures...)
}

// register makes the client responsible for child, or closes it if it is too late.
func (c *Client) register(open map[timedCloser]bool, child timedCloser) error {
	c.mu.Lock()
	closing := c.closing
	if !closing {
		open[child] = true
	}
	c.mu.Unlock()
	if closing {
		_ = child.closeWithin(0) // it has done nothing yet
		return ErrClosed
	}
	return nil
}

func (c *Client) unregister(child timedCloser) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.readers, child)
	delete(c.producers, child)
}
