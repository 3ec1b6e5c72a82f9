package native

import (
	"cmp"
	"context"
	"fmt"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

var errLockLost = fmt.Errorf("%w: the broker passed the producer's name on", transport.ErrUnavailable)

// Lock makes the publisher the single active consumer of a group named after it.
// That is on the publisher's own connection, so the broker elects the next only after
// it has passed all that this one sent to the stream.
func (p *publisher) Lock(ctx context.Context) error {
	lock, err := p.queueForLock(ctx)
	if err != nil {
		return err
	}
	revoked, err := lock.Await(ctx)
	if err != nil {
		return err
	}
	p.lease.Conn.background(func() {
		<-revoked
		p.fail(errLockLost)
	})
	return nil
}

// Ping makes a round trip on the connection that holds the lock.
func (p *publisher) Ping(ctx context.Context) error {
	_, err := p.lease.Conn.queryReference(ctx, wire.QuerySequence, p.config.Stream, p.config.Name)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lock != nil {
		err = cmp.Or(p.lock.Err(), err)
	}
	return cmp.Or(p.err, err)
}

func (p *publisher) queueForLock(ctx context.Context) (transport.Member, error) {
	p.mu.Lock()
	lock, err := p.lock, p.err
	p.mu.Unlock()
	if lock != nil || err != nil {
		return lock, err
	}
	stream := p.config.Stream
	lock, err = p.transport.join(ctx, lease{Conn: p.lease.Conn, Release: func() {}},
		transport.MemberConfig{Stream: stream, Group: sidename.For("producer-lock", stream, p.config.Name)})
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		lock.Close()
		return nil, p.err
	}
	p.lock = lock
	return lock, nil
}
