package native

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// conn is one connection. Callers write to the socket themselves, under a lock.
// One goroutine reads it and never blocks on anything else, so no link can hold
// up another, and a silent peer is noticed even while a write is stuck.
type conn struct {
	endpoint endpoint.Endpoint
	socket   net.Conn
	frames   *wire.Reader
	writing  wake.Lock

	// Set by the handshake.
	node     string // as the broker advertises itself
	version  string
	frameMax int
	commands map[wire.Key]uint16 // the highest version of each
	// limitsEntries is set if the broker has a limit on packed entries, which it keeps to itself.
	limitsEntries bool

	life    context.Context // its cause is what broke the connection
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	mu         sync.Mutex
	lastCall   uint32
	calls      map[uint32]chan []byte
	publishers slots
	readers    slots // subscriptions and group members
}

// link is what a connection knows of a publisher, subscription or group member.
type link interface {
	streamName() string
	// fail breaks the link without blocking. The first cause stays.
	fail(cause error)
}

// slots holds links under their one-byte ids.
type slots struct {
	links [256]link
	last  uint8
}

// MaxLinks leaves room in a connection's 256 ids for publishers that take two,
// and for links that are still closing.
func (c *conn) MaxLinks() int { return 100 }

// attach gives l an id. Ids rotate, so that a late frame for a closed link is
// unlikely to meet a new one.
func (c *conn) attach(in *slots, l link) (uint8, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.Err(); err != nil {
		return 0, err
	}
	for range in.links {
		in.last++
		if in.links[in.last] == nil {
			in.links[in.last] = l
			return in.last, nil
		}
	}
	return 0, fmt.Errorf("%w: the connection to %s has no free link id", transport.ErrUnavailable, c.endpoint.Address())
}

// detach ends a link on the broker, and frees its id once no frame can come for
// it any more.
func (c *conn) detach(from *slots, key wire.Key, id uint8) {
	_, _ = c.call(c.life, wire.NewRequest(key).Uint8(id)) // if it fails, the link is gone too
	c.free(from, id)
}

func (c *conn) free(from *slots, id uint8) {
	c.mu.Lock()
	defer c.mu.Unlock()
	from.links[id] = nil
}

func (c *conn) linkAt(in *slots, id uint8) link {
	c.mu.Lock()
	defer c.mu.Unlock()
	return in.links[id]
}

// failLinks breaks the links to a stream, or all of them if it is "".
func (c *conn) failLinks(stream string, cause error) {
	c.mu.Lock()
	all := [...][256]link{c.publishers.links, c.readers.links}
	c.mu.Unlock()
	for _, links := range all {
		for _, l := range links {
			if l != nil && (stream == "" || l.streamName() == stream) {
				l.fail(cause)
			}
		}
	}
}

// background runs work that must not block its caller, unless the connection is
// already broken. Close waits for it.
func (c *conn) background(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Err() == nil {
		c.workers.Go(work)
	}
}

// Err returns what broke the connection.
func (c *conn) Err() error {
	if c.life.Err() == nil {
		return nil
	}
	return context.Cause(c.life)
}

// fail breaks the connection and its links.
func (c *conn) fail(cause error) {
	c.mu.Lock()
	c.end(cause)
	c.mu.Unlock()
	endpoint.Abort(c.socket)
	c.failLinks("", c.Err())
}

// lost breaks the connection after a socket or protocol error.
func (c *conn) lost(err error) error {
	c.fail(c.endpoint.LostError(err))
	return c.Err()
}

// Close does the closing handshake, which keeps a warning out of the broker's log.
func (c *conn) Close() {
	c.failLinks("", cmp.Or(c.Err(), transport.ErrClosed))
	limit := time.AfterFunc(endpoint.WriteGrace, func() { endpoint.Abort(c.socket) })
	_, _ = c.call(c.life, wire.NewRequest(wire.Close).Uint16(uint16(wire.OK)).Text("closed"))
	limit.Stop()
	c.fail(transport.ErrClosed)
	c.workers.Wait()
}

// write sends one frame. If it is still stuck after ctx ends, the connection breaks.
func (c *conn) write(ctx context.Context, frame []byte) error {
	if err := c.writing.Acquire(ctx); err != nil {
		return err
	}
	defer c.writing.Release()
	if ctx != c.life {
		defer c.endpoint.GuardWrite(ctx, c.fail)()
	}
	if _, err := c.socket.Write(frame); err != nil {
		return c.preferContext(ctx, c.lost(err))
	}
	return nil
}

// preferContext returns the error of the caller's context, if any, in place of err.
func (c *conn) preferContext(ctx context.Context, err error) error {
	if ctx == c.life {
		return c.Err()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// call sends a request, and returns its reply from after the correlation id.
func (c *conn) call(ctx context.Context, request wire.Frame) (*wire.Fields, error) {
	reply := make(chan []byte, 1)
	c.mu.Lock()
	c.lastCall++
	id := c.lastCall
	c.calls[id] = reply
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, id)
	}()

	if err := c.write(ctx, request.Correlate(id).Bytes()); err != nil {
		return nil, c.preferContext(ctx, err)
	}
	select {
	case content := <-reply:
		return wire.NewFields(content), nil
	case <-ctx.Done():
	case <-c.life.Done():
	}
	return nil, c.preferContext(ctx, c.Err())
}

// ask is call for a reply that starts with a code. If that is OK, read gets the
// rest; otherwise the error is a refusal.
func (c *conn) ask(ctx context.Context, request wire.Frame, read func(*wire.Fields)) error {
	reply, err := c.call(ctx, request)
	if err != nil {
		return err
	}
	code := reply.Code()
	if code == wire.OK && read != nil {
		read(reply)
	}
	if err := reply.Err(); err != nil {
		return c.lost(err)
	}
	if code != wire.OK {
		return refusal(code)
	}
	return nil
}

func (c *conn) sendHeartbeats() {
	// Half the interval, so that a late heartbeat is not a missed one.
	for wake.Sleep(c.life, c.endpoint.Options.Heartbeat/2) == nil {
		_ = c.write(c.life, wire.NewCommand(wire.Heartbeat).Bytes()) // a failure ends the loop
	}
}
