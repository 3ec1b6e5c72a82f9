// Package official is a backend for the RabbitMQ stream protocol that runs on
// the vendor's rabbitmq-stream-go-client, for teams that must use that code:
//
//	backend, err := official.Dial(ctx, "rabbitmq-stream://localhost", transport.Options{})
//	client := streams.New(backend)
//
// It stores the same bytes as package native, and has the broker's offset
// tracking and publisher deduplication. It is slower, has no single active
// consumer, and inherits faults that can end the process. They are listed in
// docs/official.md.
package official

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	minHeartbeat = 3 * time.Second // the vendor's client refuses less
	// closeTimeout covers the half second that the vendor's client sleeps when it
	// closes a producer with confirms pending.
	closeTimeout = 2 * time.Second
)

// Transport drives the vendor's client. Its methods are those of the interfaces
// in package transport, and are documented there.
type Transport struct {
	seeds []endpoint.Endpoint
	life  context.Context
	end   context.CancelCauseFunc

	dialing wake.Lock // guards shared
	shared  *session  // for requests that belong to no link

	mu       sync.Mutex
	sessions map[*session]struct{}
}

var (
	_ transport.Transport       = (*Transport)(nil)
	_ transport.OffsetTracker   = (*Transport)(nil)
	_ transport.SequenceTracker = (*Transport)(nil)
	_ transport.Binder          = (*Transport)(nil)
	_ transport.Router          = (*Transport)(nil)
)

// Dial connects to a rabbitmq-stream:// or rabbitmq-stream+tls:// URL.
func Dial(ctx context.Context, url string, options transport.Options) (*Transport, error) {
	seeds, err := endpoint.ParseSeeds(endpoint.Native, url, options)
	if err != nil {
		return nil, err
	}
	for _, seed := range seeds {
		if seed.Options.Heartbeat < minHeartbeat {
			return nil, unsupported(fmt.Sprintf("use a heartbeat below %v", minHeartbeat))
		}
	}
	t := &Transport{seeds: seeds, dialing: wake.NewLock(), sessions: map[*session]struct{}{}}
	t.life, t.end = context.WithCancelCause(context.Background())
	if _, err := t.control(ctx); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Name returns "official".
func (t *Transport) Name() string { return "official" }

// VirtualHost returns that of the URL.
func (t *Transport) VirtualHost() string { return t.seeds[0].VirtualHost }

// Close closes every connection. It abandons those that the vendor's client
// cannot close within two seconds.
func (t *Transport) Close() error {
	t.end(transport.ErrClosed)
	t.mu.Lock()
	open := slices.Collect(maps.Keys(t.sessions))
	t.mu.Unlock()
	limit := time.After(closeTimeout)
	for _, s := range open {
		select {
		case <-s.closed:
		case <-limit:
			return nil
		}
	}
	return nil
}

// control returns the shared session, and replaces one that is of no more use.
func (t *Transport) control(ctx context.Context) (*session, error) {
	if err := t.dialing.Acquire(ctx); err != nil {
		return nil, err
	}
	defer t.dialing.Release()
	if s := t.shared; s != nil {
		// The vendor's client would redial for ever with an expired token.
		if !s.expires.IsZero() && time.Now().After(s.expires) {
			_ = s.lost(errors.New("the login expired"))
		}
		if s.life.Err() == nil {
			return s, nil
		}
	}
	s, err := t.open(ctx, nil)
	if err == nil {
		t.shared = s
	}
	return s, err
}
