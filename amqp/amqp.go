// Package amqp is the backend for AMQP 0-9-1, on port 5672. It reads streams
// with prefetch and batched acknowledgements, and publishes with confirms.
//
// Most programs get it from streams.Dial, with an amqp:// URL.
package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/transport"
)

// Transport speaks AMQP 0-9-1 to one cluster. Its methods are those of the
// interfaces in package transport, and are documented there.
type Transport struct {
	seeds    []endpoint.Endpoint
	lastSeed atomic.Int64 // the one that answered last
	version  string       // of the broker that was dialled
	blocked  atomic.Int64 // connections that an alarm blocks
	// reporting never ends. The locks derive from it, so that they report an alarm once.
	reporting context.Context
	conns     *pool.Pool[*conn]
}

var (
	_ transport.Transport        = (*Transport)(nil)
	_ transport.Binder           = (*Transport)(nil)
	_ transport.PartitionChecker = (*Transport)(nil)
	_ transport.AlarmChecker     = (*Transport)(nil)
	_ transport.Elector          = (*Transport)(nil)
)

type lease = pool.Lease[*conn]

// Dial connects to an amqp:// or amqps:// URL.
func Dial(ctx context.Context, url string, options transport.Options) (*Transport, error) {
	seeds, err := endpoint.ParseSeeds(endpoint.AMQP, url, options)
	if err != nil {
		return nil, err
	}
	t := &Transport{seeds: seeds, conns: pool.New[*conn]()}
	t.reporting = waiting.WithLog(context.Background(), seeds[0].Options.Logger)
	first, err := t.conns.Acquire(ctx, pool.Key{}, anyNode, func(ctx context.Context) (*conn, error) {
		return t.connect(ctx, seeds[0])
	})
	if err != nil {
		t.conns.Close()
		return nil, err
	}
	t.version, _ = first.Conn.amqp.Properties["version"].(string)
	first.Release()
	return t, nil
}

// Name returns "amqp".
func (t *Transport) Name() string { return string(endpoint.AMQP) }

// VirtualHost returns that of the URL.
func (t *Transport) VirtualHost() string { return t.seeds[0].VirtualHost }

// Close closes every connection.
func (t *Transport) Close() error {
	t.conns.Close()
	return nil
}

func anyNode(*conn) bool { return true }

// dialFrom tries each seed once, starting skip places after the one that
// answered last.
func (t *Transport) dialFrom(ctx context.Context, skip int) (c *conn, err error) {
	start := int(t.lastSeed.Load()) + skip
	for i := range t.seeds {
		seed := (start + i) % len(t.seeds)
		c, err = t.connect(ctx, t.seeds[seed])
		if err == nil && skip == 0 {
			t.lastSeed.Store(int64(seed))
		}
		if !errors.Is(err, transport.ErrUnreachable) {
			break
		}
	}
	return c, err
}

// toAny leases a connection to whichever node answers.
func (t *Transport) toAny(ctx context.Context, key pool.Key) (lease, error) {
	return t.conns.Acquire(ctx, key, anyNode, func(ctx context.Context) (*conn, error) { return t.dialFrom(ctx, 0) })
}

// onAny runs work on a channel of the transport's own, on any node.
func (t *Transport) onAny(ctx context.Context, key pool.Key, work func(*channel) error) error {
	l, err := t.toAny(ctx, key)
	if err != nil {
		return err
	}
	defer l.Release()
	return l.Conn.use(ctx, work)
}

// toReplica offers connections to try until one has a replica. The protocol does
// not say where those are, so it takes the open connections first and then goes
// through the URL list, or dials a lone URL again in case it is a load balancer.
func (t *Transport) toReplica(ctx context.Context, owner string, try func(*conn) error) (lease, error) {
	tried := map[*conn]bool{}
	for dials := 0; dials < max(len(t.seeds), 2); {
		fresh := false
		l, err := t.conns.Acquire(ctx, pool.Key{Owner: owner}, func(c *conn) bool { return !tried[c] },
			func(ctx context.Context) (*conn, error) {
				fresh = true
				dials++
				return t.dialFrom(ctx, dials-1)
			})
		if err != nil {
			return l, err
		}
		if err = try(l.Conn); err == nil {
			return l, nil
		}
		if !errors.Is(err, errNoReplica) {
			l.Release()
			return l, err
		}
		tried[l.Conn] = true
		if fresh {
			l.Retire()
		}
		l.Release()
	}
	return lease{}, fmt.Errorf("%w at %s; its nodes may be down or drained, or else add the cluster's other nodes to the URL list",
		errNoReplica, t.seeds[0].Address())
}
