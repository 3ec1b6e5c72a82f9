// Package faultproxy is a loopback TCP proxy that breaks connections on demand.
package faultproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"
)

// A Proxy forwards each connection to the next of its targets that accepts.
// Its methods may be called from any goroutine.
type Proxy struct {
	listener net.Listener
	targets  []string
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond // signals that a held link may have to move
	links    map[*link]struct{}
	accepted int
	next     int // index of the target to try first
	closed   bool
	faults
}

// New starts a proxy that closes when the test ends, or fails the test.
func New(tb testing.TB, targets ...string) *Proxy {
	tb.Helper()
	p, err := Start(targets...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { p.Close() })
	return p
}

// Start starts a proxy to targets, given as host:port, on a free port.
func Start(targets ...string) (*Proxy, error) {
	if len(targets) == 0 {
		return nil, errors.New("faultproxy: no targets")
	}
	for _, target := range targets {
		if _, _, err := net.SplitHostPort(target); err != nil {
			return nil, fmt.Errorf("faultproxy: a target must be host:port: %w", err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{listener: listener, targets: slices.Clone(targets), cancel: cancel, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.workers.Go(func() { p.accept(ctx) })
	return p, nil
}

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// URL returns brokerURL with the proxy as its host. It panics on a malformed URL.
func (p *Proxy) URL(brokerURL string) string {
	u, err := url.Parse(brokerURL)
	if err != nil {
		panic("faultproxy: malformed URL")
	}
	u.Host = p.Addr()
	return u.String()
}

// Connections returns how many connections are open. Held ones count, whatever
// their peers have done, until they are resumed or cut.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Accepted returns how many connections have arrived, refused ones included.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Close cuts every connection and returns when all goroutines have ended.
// Later calls do nothing.
func (p *Proxy) Close() error {
	p.mu.Lock()
	first := !p.closed
	p.closed = true
	p.mu.Unlock()
	var err error
	if first {
		err = p.listener.Close()
	}
	p.cancel()
	p.Cut()
	p.workers.Wait()
	return err
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // Out of descriptors, most likely.
			continue
		}
		if l := p.admit(client); l != nil {
			p.workers.Go(func() { p.serve(ctx, l) })
		} else {
			client.Close()
		}
	}
}

// admit registers a new connection, or returns nil to refuse it.
func (p *Proxy) admit(client net.Conn) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	if p.closed || p.refusing {
		return nil
	}
	l := &link{client: client, blackHoled: p.blackHoling}
	if !l.blackHoled && p.handshakeCuts > 0 {
		p.handshakeCuts--
		l.handshake = budget{armed: true, left: p.handshakeBytes}
	}
	p.links[l] = struct{}{}
	return l
}

// dial returns nil if every target refuses.
func (p *Proxy) dial(ctx context.Context) net.Conn {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	first := p.takeTurn()
	for i := range p.targets {
		if i > 0 {
			p.takeTurn() // Or the target after a dead one would get two shares.
		}
		if conn, err := dialer.DialContext(ctx, "tcp", p.targets[(first+i)%len(p.targets)]); err == nil {
			return conn
		}
	}
	return nil
}

func (p *Proxy) takeTurn() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	turn := p.next
	p.next = (turn + 1) % len(p.targets)
	return turn
}
