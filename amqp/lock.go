package amqp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	lockExpiry      = 10 * time.Minute     // the broker deletes a lock that is unused for this long
	lockHoldTimeout = 365 * 24 * time.Hour // a version 1 producer never acknowledges its token
	lockFailover    = time.Second          // or RabbitMQ 4.3 leaves the token with a dead node for a minute
	lockConsumer    = "lock"
	// lockPrefetch is the token that is held, and the one that replaces it.
	lockPrefetch = 2
	// handOverLimit is ample for a few round trips. Past it, the token just goes back.
	handOverLimit = 500 * time.Millisecond
	// waiterHeartbeats spaces a waiter's tokens out, as few brokers need them.
	waiterHeartbeats = 2
	tokenRetry       = 100 * time.Millisecond
	maxDoublings     = 6
)

var errLockMoved = fmt.Errorf("%w: the broker passed the lock on", transport.ErrUnavailable)

// A lock is a quorum queue with a single active consumer, so that it outlives any one
// node. The protocol does not tell a consumer that it is the active one, so a token
// message does: whoever receives one is the holder.
//
// A policy can expire, drop or dead-letter a token that lies in the queue, and close
// the channel of one that is held for long. So none is left lying, the holder keeps
// trading its token for a new one, and waiters add one when it may be missing. The
// holder always has one, since version 1 waiters rely on that coming back.
type lock struct {
	transport *Transport
	channel   *channel
	queue     string
	heartbeat time.Duration

	queued   context.Context // ends when the lock is won, or with life
	win      context.CancelFunc
	held     atomic.Uint64 // the delivery tag of the newest token
	received wake.Signal
	life     context.Context // its cause is why the lock, or the wait for it, was lost
	end      context.CancelCauseFunc
}

// queueForLock begins to wait for a lock, which lasts until the channel closes.
//
// When nodes lose sight of each other, the broker passes the lock on and never tells
// the holder. With verify, the lock ends if new tokens no longer come.
func (t *Transport) queueForLock(ch *channel, queue string, verify bool) (*lock, error) {
	// The broker refuses other arguments for a lock that exists, so every release
	// must keep these.
	state, err := ch.QueueDeclare(queue, true, false, false, false, amqp091.Table{
		"x-queue-type":                    "quorum",
		"x-single-active-consumer":        true,
		"x-expires":                       lockExpiry.Milliseconds(),
		"x-consumer-timeout":              lockHoldTimeout.Milliseconds(),
		"x-delivery-limit":                int64(math.MaxInt32),
		"x-consumer-disconnected-timeout": lockFailover.Milliseconds(),
	})
	if err != nil {
		return nil, err
	}
	if err := ch.Qos(lockPrefetch, 0, false); err != nil {
		return nil, err
	}
	tokens, err := ch.Consume(queue, lockConsumer, false, false, false, false, nil)
	if missing(ch.translate(err)) { // it expired just now
		err = classified{fmt.Errorf("%w: the lock %q was deleted", transport.ErrUnavailable, queue)}
	}
	if err != nil {
		return nil, err
	}
	l := &lock{transport: t, channel: ch, queue: queue, heartbeat: ch.conn.endpoint.Options.Heartbeat, received: wake.NewSignal()}
	l.life, l.end = context.WithCancelCause(t.reporting)
	l.queued, l.win = context.WithCancel(l.life)
	err = ch.conn.background(func() { l.end(l.take(tokens)) })
	if err == nil {
		err = ch.conn.background(func() {
			err := l.wait(l.queued, state.Messages == 0)
			if err == nil {
				err = l.hold(verify)
			}
			l.end(err)
		})
	}
	return l, err
}

// await returns once the lock is won, or why it never will be.
func (l *lock) await(ctx context.Context) error {
	if err := wake.Await(ctx, l.queued.Done()); err != nil {
		return err
	}
	return context.Cause(l.life)
}

// take keeps the newest token, and returns why no more come.
func (l *lock) take(tokens <-chan amqp091.Delivery) error {
	var wonAt time.Time
	for token := range tokens {
		switch old := l.held.Swap(token.DeliveryTag); {
		case old == 0:
			wonAt = time.Now()
			l.win()
		case comesFromAHolder(token) && time.Since(wonAt) > l.heartbeat/2: // the one before may have left two
			return errLockMoved
		default:
			if err := l.discard(old); err != nil {
				return l.channel.translate(err)
			}
			l.received.Notify()
		}
	}
	return l.channel.ended()
}

// discard acknowledges a token, unless handOver may have done so.
func (l *lock) discard(tag uint64) error {
	return l.channel.write(func() error {
		if l.life.Err() != nil {
			return nil
		}
		return l.channel.Ack(tag, false)
	})
}

// wait adds a token now and then until ctx ends, since the last holder's may be gone.
// If the lock is still held, the token only replaces the holder's.
func (l *lock) wait(ctx context.Context, empty bool) error {
	pause := waiterHeartbeats * l.heartbeat
	if empty {
		pause = 0
	}
	for failures := 0; wake.Sleep(ctx, pause) == nil; {
		switch err := l.topUp(ctx, failures); {
		case err == nil:
			failures, pause = 0, waiterHeartbeats*l.heartbeat
		case ctx.Err() != nil:
		case errors.Is(err, transport.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), missing(err):
			pause = min(tokenRetry<<min(failures, maxDoublings), l.heartbeat) // the lock may be free
			failures++
		default:
			return err
		}
	}
	return nil
}

// hold trades the token at every heartbeat. While none can be added, as in an alarm, it
// keeps the one that it has.
func (l *lock) hold(verify bool) error {
	for failures := 0; wake.Sleep(l.life, l.heartbeat) == nil; {
		held := l.held.Load()
		if l.topUp(l.life, failures) != nil {
			failures++
			continue
		}
		failures = 0
		if verify && !l.replaces(held) {
			return errLockMoved
		}
	}
	return nil
}

// topUp has a time limit, since a network partition can lose a confirm. That grows with
// the failures so far, so that tries do not pile up on a blocked connection.
func (l *lock) topUp(ctx context.Context, failures int) error {
	ctx, cancel := context.WithTimeout(ctx, endpoint.MissedHeartbeats*l.heartbeat<<min(failures, maxDoublings))
	defer cancel()
	err := l.transport.topUp(ctx, l.queue)
	if err != nil && failures == 0 && ctx.Err() == nil {
		l.channel.conn.endpoint.Options.Logger.Warn("runnel: cannot check the lock for now", "lock", l.queue, "error", err)
	}
	return err
}

// replaces reports whether another token comes after the one held.
func (l *lock) replaces(held uint64) bool {
	ctx, cancel := context.WithTimeout(l.life, endpoint.MissedHeartbeats*l.heartbeat)
	defer cancel()
	for l.held.Load() == held && l.received.Wait(ctx) == nil {
		continue
	}
	return l.held.Load() != held
}

// giveUp ends the lock. A holder first sees to it that its token does not go back to
// the queue. The caller then closes the channel, which frees the lock in any case.
func (l *lock) giveUp() {
	holding := l.life.Err() == nil && l.held.Load() != 0
	l.end(transport.ErrClosed)
	if !holding || l.transport.blocked.Load() > 0 { // then no other token could be added
		return
	}
	ctx, done := context.WithTimeout(context.Background(), handOverLimit)
	defer done()
	err := l.channel.conn.background(func() {
		defer done()
		_ = l.handOver(ctx) // the token goes back instead
	})
	if err == nil {
		<-ctx.Done()
	}
}

// handOver leaves a new token if anyone waits, and otherwise none. One who comes after
// the cancel adds a token, which can no longer be sent here.
func (l *lock) handOver(ctx context.Context) error {
	ch := l.channel
	var state amqp091.Queue
	err := ch.write(func() (err error) {
		if err = ch.Cancel(lockConsumer, false); err == nil {
			state, err = ch.inspect(l.queue)
		}
		return err
	})
	// The count is of this consumer, which still has its token, and of its successor. It
	// is 0 if the queue is slow to answer.
	if err == nil && state.Consumers != 1 {
		err = l.transport.passToken(ctx, l.queue)
	}
	if err != nil {
		return err
	}
	const all = true
	return ch.write(func() error { return ch.Ack(0, all) })
}
