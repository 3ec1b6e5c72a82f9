// Package pool shares a backend's connections among the links of one owner.
package pool

import (
	"context"
	"slices"
	"sync"

	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// Conn is a connection that carries many links.
type Conn interface {
	// Err is non-nil once the connection is broken.
	Err() error
	// MaxLinks is how many links may share it.
	MaxLinks() int
	// Close returns soon, with the connection's goroutines stopped.
	Close()
}

// Key selects the connections that a link may share. Those of the empty owner
// stay open while idle.
type Key struct {
	Owner string
	// Publishing connections are kept apart because alarms block them.
	Publishing bool
}

// Pool is safe for concurrent use.
type Pool[C Conn] struct {
	life context.Context
	end  context.CancelCauseFunc
	busy sync.WaitGroup // dials and closes under way

	mu     sync.Mutex
	groups map[Key]*group[C]
}

type group[C Conn] struct {
	entries []*entry[C]
	// dialling admits one dial at a time, so that links opened together share
	// its result.
	dialling wake.Lock
	waiters  int
}

type entry[C Conn] struct {
	conn    C
	links   int
	retired bool
}

// Lease is one link's hold on a connection.
type Lease[C Conn] struct {
	Conn C
	// Release gives the connection back. Only the first call counts.
	Release func()
	// Retire is Release that also keeps new links off the connection.
	Retire func()
}

// New returns an empty pool.
func New[C Conn]() *Pool[C] {
	p := &Pool[C]{groups: map[Key]*group[C]{}}
	p.life, p.end = context.WithCancelCause(context.Background())
	return p
}

// Acquire leases an open connection that suits, or else one from dial.
func (p *Pool[C]) Acquire(ctx context.Context, key Key, suits func(C) bool, dial func(context.Context) (C, error)) (Lease[C], error) {
	if err := ctx.Err(); err != nil {
		return Lease[C]{}, err
	}
	p.mu.Lock()
	if p.life.Err() != nil {
		p.mu.Unlock()
		return Lease[C]{}, transport.ErrClosed
	}
	g := p.groups[key]
	if g == nil {
		g = &group[C]{dialling: wake.NewLock()}
		p.groups[key] = g
	}
	g.waiters++
	p.busy.Add(1)
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		g.waiters--
		p.closeUnused(key, g)
		p.busy.Done()
	}()

	if lease, ok := p.find(key, g, suits); ok {
		return lease, nil
	}
	dialCtx, cancel := wake.Either(ctx, p.life)
	defer cancel()
	lease, err := p.dialOnce(dialCtx, key, g, suits, dial)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case p.life.Err() != nil:
		err = transport.ErrClosed
	}
	return lease, err
}

func (p *Pool[C]) dialOnce(ctx context.Context, key Key, g *group[C], suits func(C) bool, dial func(context.Context) (C, error)) (Lease[C], error) {
	defer waiting.For(ctx, "a connection to the broker").End()
	if err := g.dialling.Acquire(ctx); err != nil {
		return Lease[C]{}, err
	}
	defer g.dialling.Release()
	if lease, ok := p.find(key, g, suits); ok {
		return lease, nil
	}
	conn, err := dial(ctx)
	if err != nil {
		return Lease[C]{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	e := &entry[C]{conn: conn}
	g.entries = append(g.entries, e)
	if p.life.Err() != nil {
		return Lease[C]{}, transport.ErrClosed
	}
	return p.lease(key, g, e), nil
}

func (p *Pool[C]) find(key Key, g *group[C], suits func(C) bool) (Lease[C], bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range g.entries {
		if !e.retired && e.links < e.conn.MaxLinks() && e.conn.Err() == nil && suits(e.conn) {
			return p.lease(key, g, e), true
		}
	}
	return Lease[C]{}, false
}

func (p *Pool[C]) lease(key Key, g *group[C], e *entry[C]) Lease[C] {
	e.links++
	released := false
	release := func(retire bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !released {
			released = true
			e.links--
			e.retired = e.retired || retire
			p.closeUnused(key, g)
		}
	}
	return Lease[C]{Conn: e.conn, Release: func() { release(false) }, Retire: func() { release(true) }}
}

// closeUnused closes the connections of g that are of no more use.
func (p *Pool[C]) closeUnused(key Key, g *group[C]) {
	g.entries = slices.DeleteFunc(g.entries, func(e *entry[C]) bool {
		unwanted := e.retired || key.Owner != "" && g.waiters == 0
		done := p.life.Err() != nil || e.conn.Err() != nil || e.links == 0 && unwanted
		if done {
			p.busy.Go(e.conn.Close)
		}
		return done
	})
	if len(g.entries) == 0 && g.waiters == 0 && p.groups[key] == g {
		delete(p.groups, key)
	}
}

// Close closes every connection, leased or not, and waits for that.
func (p *Pool[C]) Close() {
	p.mu.Lock()
	p.end(transport.ErrClosed)
	for key, g := range p.groups {
		p.closeUnused(key, g)
	}
	p.mu.Unlock()
	p.busy.Wait()
}
