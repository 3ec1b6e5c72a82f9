// Package native is the backend for the RabbitMQ stream protocol, on port 5552.
// It adds the broker's offset tracking, publisher deduplication and single
// active consumer to the transport interface.
//
// Most programs get it from streams.Dial, with a rabbitmq-stream:// URL.
package native

import (
	"context"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/transport"
)

// Transport speaks the stream protocol to one cluster. Its methods are those of
// the interfaces in package transport, and are documented there.
type Transport struct {
	seeds []endpoint.Endpoint
	conns *pool.Pool[*conn]

	mu            sync.Mutex
	lastSeed      int                  // the one that answered last
	seedOf        map[string]int       // by node: the seed that last led to it
	badAdvertised map[string]time.Time // by node: when its advertised address failed
	unreachable   map[string]time.Time // by node: when no address led to it
	silentAt      map[string]uint64    // by a group's record: the end at which it stood still
}

var (
	_ transport.Transport       = (*Transport)(nil)
	_ transport.OffsetTracker   = (*Transport)(nil)
	_ transport.SequenceTracker = (*Transport)(nil)
	_ transport.Binder          = (*Transport)(nil)
	_ transport.Router          = (*Transport)(nil)
	_ transport.AlarmChecker    = (*Transport)(nil)
	_ transport.Elector         = (*Transport)(nil)
	_ transport.Spreader        = (*Transport)(nil)
)

// Dial connects to a rabbitmq-stream:// or rabbitmq-stream+tls:// URL.
func Dial(ctx context.Context, url string, options transport.Options) (*Transport, error) {
	seeds, err := endpoint.ParseSeeds(endpoint.Native, url, options)
	if err != nil {
		return nil, err
	}
	t := &Transport{
		seeds:         seeds,
		conns:         pool.New[*conn](),
		seedOf:        map[string]int{},
		badAdvertised: map[string]time.Time{},
		unreachable:   map[string]time.Time{},
		silentAt:      map[string]uint64{},
	}
	first, err := t.conns.Acquire(ctx, pool.Key{}, anyNode, func(ctx context.Context) (*conn, error) {
		return t.dialSeed(ctx, 0)
	})
	if err != nil {
		t.conns.Close()
		return nil, err
	}
	first.Release()
	return t, nil
}

// Name returns "native".
func (t *Transport) Name() string { return string(endpoint.Native) }

// VirtualHost returns that of the URL.
func (t *Transport) VirtualHost() string { return t.seeds[0].VirtualHost }

// Advertised returns the host:port under which the dialled node announces itself
// to clients. In a cluster that is how they are sent to it.
func (t *Transport) Advertised(ctx context.Context) (string, error) {
	l, err := t.control(ctx)
	if err != nil {
		return "", err
	}
	defer l.Release()
	return l.Conn.node, nil
}

// Close closes every connection.
func (t *Transport) Close() error {
	t.conns.Close()
	return nil
}
