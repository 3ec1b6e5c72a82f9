package pool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
)

type fakeConn struct{ broken, closed atomic.Bool }

func (c *fakeConn) Close() { c.closed.Store(true) }

func (c *fakeConn) MaxLinks() int { return 4 }

func (c *fakeConn) Err() error {
	if c.broken.Load() {
		return errors.New("broken")
	}
	return nil
}

func anyConn(*fakeConn) bool { return true }

func slowDial(ctx context.Context) (*fakeConn, error) {
	select {
	case <-time.After(time.Second):
		return new(fakeConn), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func acquire(t *testing.T, p *Pool[*fakeConn], key Key) Lease[*fakeConn] {
	l, err := p.Acquire(t.Context(), key, anyConn, slowDial)
	assert.NoError(t, err)
	return l
}

func TestLinksOpenedTogetherFillFewConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[*fakeConn]()
		defer p.Close()
		leases := make([]Lease[*fakeConn], 10)
		var all sync.WaitGroup
		for i := range leases {
			all.Go(func() { leases[i] = acquire(t, p, Key{Owner: "a"}) })
		}
		all.Wait()
		conns := map[*fakeConn]bool{}
		for _, l := range leases {
			conns[l.Conn] = true
		}
		assert.Len(t, conns, 3)
		assert.False(t, conns[acquire(t, p, Key{Owner: "a", Publishing: true}).Conn])
	})
}

func TestOnlyTheTransportsOwnConnectionsOutliveTheirLinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[*fakeConn]()
		owned, again, own := acquire(t, p, Key{Owner: "a"}), acquire(t, p, Key{Owner: "a"}), acquire(t, p, Key{})
		owned.Release()
		owned.Release()
		own.Release()
		synctest.Wait()
		assert.False(t, owned.Conn.closed.Load(), "a second Release must not take another link's hold")

		again.Release()
		synctest.Wait()
		assert.True(t, owned.Conn.closed.Load())
		assert.False(t, own.Conn.closed.Load())
		p.Close()
		assert.True(t, own.Conn.closed.Load())
	})
}

func TestBrokenAndRetiredConnectionsAreReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[*fakeConn]()
		defer p.Close()
		first := acquire(t, p, Key{})
		first.Conn.broken.Store(true)
		second := acquire(t, p, Key{})
		require.NotSame(t, first.Conn, second.Conn)
		second.Retire()
		require.NotSame(t, second.Conn, acquire(t, p, Key{}).Conn)
		synctest.Wait()
		assert.True(t, first.Conn.closed.Load() && second.Conn.closed.Load())
	})
}

func TestCloseEndsADial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[*fakeConn]()
		time.AfterFunc(time.Millisecond, p.Close)
		_, err := p.Acquire(t.Context(), Key{}, anyConn, slowDial)
		assert.ErrorIs(t, err, transport.ErrClosed)
	})
}
