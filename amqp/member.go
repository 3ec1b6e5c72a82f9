package amqp

import (
	"context"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

var errLockMoved = fmt.Errorf("%w: the group's lock no longer comes to this member", transport.ErrUnavailable)

// member is active from winning the group's lock until its link ends.
//
// When nodes lose sight of each other, the broker passes the lock on and never
// tells the holder. So the holder keeps replacing its token with a new one, which
// comes only while the lock is still its own. Requeueing one token would do as
// well, but that grows the queue's log for ever and counts toward a policy's
// delivery limit.
type member struct {
	transport *Transport
	queue     string
	lease     lease
	channel   *channel

	won  chan struct{}
	life context.Context // its cause is what broke the link
	end  context.CancelCauseFunc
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
	queue := sidename.For("reader-lock", config.Stream, config.Group)
	var tokens <-chan amqp091.Delivery
	ch, err := l.Conn.open(ctx, func(ch *channel) (err error) {
		tokens, err = t.queueForLock(ctx, ch, queue)
		return err
	})
	if err != nil {
		l.Release()
		return nil, err
	}
	m := &member{transport: t, queue: queue, lease: l, channel: ch, won: make(chan struct{})}
	m.life, m.end = context.WithCancelCause(context.Background())
	if err := l.Conn.background(func() { m.end(m.hold(tokens)) }); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// hold waits for the lock, and returns why it was lost.
func (m *member) hold(tokens <-chan amqp091.Delivery) error {
	token, held := <-tokens
	if !held {
		return m.channel.ended()
	}
	close(m.won)
	heartbeat, added := m.lease.Conn.endpoint.Options.Heartbeat, make(chan struct{})
	if err := m.lease.Conn.background(func() { m.addTokens(heartbeat, added) }); err != nil {
		return err
	}
	for held {
		select {
		case <-tokens: // the end, or a token that was elsewhere meanwhile
			return m.channel.ended()
		case <-added:
		}
		if err := m.channel.write(func() error { return token.Ack(false) }); err != nil {
			return m.channel.translate(err)
		}
		select {
		case token, held = <-tokens:
		case <-time.After(endpoint.MissedHeartbeats * heartbeat):
			return errLockMoved
		}
	}
	return m.channel.ended()
}

// addTokens reports each token once it is stored, so the lock is never left without
// one. While none can be added, as in an alarm, the holder keeps the one it has.
func (m *member) addTokens(heartbeat time.Duration, added chan<- struct{}) {
	for failures := 0; wake.Sleep(m.life, heartbeat) == nil; {
		// A network partition can lose a confirm. The limit grows, so that tries do not
		// pile up on a blocked connection.
		ctx, cancel := context.WithTimeout(m.life, endpoint.MissedHeartbeats*heartbeat<<min(failures, 6))
		err := m.transport.addToken(ctx, m.queue)
		cancel()
		if err != nil {
			if failures == 0 && m.Err() == nil {
				m.lease.Conn.endpoint.Options.Logger.Warn("runnel: cannot check the group's lock for now", "lock", m.queue, "error", err)
			}
			failures++
			continue
		}
		failures = 0
		select {
		case added <- struct{}{}:
		case <-m.life.Done():
		}
	}
}

func (m *member) Await(ctx context.Context) (<-chan struct{}, error) {
	select {
	case <-m.won:
	case <-m.life.Done():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := m.Err(); err != nil {
		return nil, err
	}
	return m.life.Done(), nil
}

func (m *member) Err() error { return context.Cause(m.life) }

func (m *member) Close() error {
	m.end(transport.ErrClosed)
	m.channel.release()
	m.lease.Release()
	return nil
}
