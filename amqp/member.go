package amqp

import (
	"context"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/transport"
)

// member is active from winning the group's lock until that ends.
type member struct {
	lease lease
	lock  *lock
}

// Join queues for the lock of a group of readers.
func (t *Transport) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	if err := t.findStream(ctx, config.Stream); err != nil {
		return nil, err
	}
	l, err := t.toAny(ctx, pool.Key{Owner: config.Owner})
	if err != nil {
		return nil, err
	}
	m := &member{lease: l}
	_, err = l.Conn.open(ctx, func(ch *channel) (err error) {
		const verify = true
		m.lock, err = t.queueForLock(ch, sidename.For("reader-lock", config.Stream, config.Group), verify)
		return err
	})
	if err != nil {
		l.Release()
		return nil, err
	}
	return m, nil
}

func (m *member) Await(ctx context.Context) (<-chan struct{}, error) {
	if err := m.lock.await(ctx); err != nil {
		return nil, err
	}
	return m.lock.life.Done(), nil
}

func (m *member) Err() error { return context.Cause(m.lock.life) }

func (m *member) Close() error {
	m.lock.giveUp()
	m.lock.channel.release()
	m.lease.Release()
	return nil
}
