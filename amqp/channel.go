package amqp

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/transport"
)

// channel is an AMQP channel that remembers why it closed.
type channel struct {
	*amqp091.Channel
	conn   *conn
	reason func() *amqp091.Error // waits for the channel to close
	// consumer is the tag of the latest one on a stream, set while preparing.
	consumer string

	// The library lets a write follow the channel's close frame, and the broker
	// answers that by closing the connection.
	writing  sync.Mutex
	released atomic.Bool
}

// write runs work unless the channel is released, and holds its close back.
func (ch *channel) write(work func() error) error {
	ch.writing.Lock()
	defer ch.writing.Unlock()
	if ch.released.Load() {
		return classified{transport.ErrClosed}
	}
	return work()
}

// open opens a channel and prepares it. If ctx ends first, the preparation
// finishes in the background and the channel is closed, so prepare must write
// nothing that the caller reads after an error.
func (c *conn) open(ctx context.Context, prepare func(*channel) error) (*channel, error) {
	type outcome struct {
		ch  *channel
		err error
	}
	done := make(chan outcome)
	err := c.background(func() {
		ch, err := c.newChannel(ctx)
		if err == nil {
			if err = ch.translate(prepare(ch)); err != nil {
				ch.release()
			}
		}
		select {
		case done <- outcome{ch, err}:
		case <-ctx.Done():
			if err == nil {
				ch.release()
			}
		}
	})
	if err != nil {
		return nil, err
	}
	select {
	case o := <-done:
		return o.ch, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// use runs work on a channel of its own.
func (c *conn) use(ctx context.Context, work func(*channel) error) error {
	ch, err := c.open(ctx, work)
	if err == nil {
		ch.release()
	}
	return err
}

// newChannel waits while all the channels that the broker allows are in use.
func (c *conn) newChannel(ctx context.Context) (*channel, error) {
	select {
	case c.channels <- struct{}{}:
	case <-time.After(c.endpoint.Options.DialTimeout):
		return nil, fmt.Errorf("%w: its channel_max is %d", transport.ErrConnectionLimit, cap(c.channels))
	case <-c.life.Done():
		return nil, c.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	raw, err := c.amqp.Channel()
	if err != nil {
		return nil, c.closeCause(err)
	}
	closed := raw.NotifyClose(make(chan *amqp091.Error, 1))
	return &channel{Channel: raw, conn: c, reason: sync.OnceValue(func() *amqp091.Error { return <-closed })}, nil
}

// release closes the channel without waiting for the broker.
func (ch *channel) release() {
	if ch.released.CompareAndSwap(false, true) {
		_ = ch.conn.background(func() { // a broken connection has no channels
			ch.writing.Lock()
			defer ch.writing.Unlock()
			if ch.consumer != "" { // or RabbitMQ 3.13 goes on counting it
				const noWait = true
				_ = ch.Cancel(ch.consumer, noWait) // Close follows either way
			}
			ch.Close()
			_ = ch.reason() // by then the library has freed its number
			<-ch.conn.channels
		})
	}
}
