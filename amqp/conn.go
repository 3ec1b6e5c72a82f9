package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// conn is one connection. The library's calls take no context, so they run on
// goroutines of the connection, which end at the latest when its socket does.
type conn struct {
	endpoint endpoint.Endpoint
	socket   *socket
	amqp     *amqp091.Connection
	channels chan struct{} // has an element for each that is open, up to channel_max
	sizes    sizeLimit

	life    context.Context // its cause is what broke the connection
	end     context.CancelCauseFunc
	mu      sync.Mutex // orders new workers before the end of life
	workers sync.WaitGroup
}

// connect dials and logs in, within the endpoint's time limit.
func (t *Transport) connect(ctx context.Context, e endpoint.Endpoint) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Options.DialTimeout)
	defer cancel()
	login, err := e.Credentials(ctx)
	if err != nil {
		return nil, err
	}
	raw, err := e.Dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{endpoint: e, socket: newSocket(raw, e)}
	properties := amqp091.Table{"product": "Runnel", "platform": "Go", "connection_name": e.Options.ConnectionName}
	inTime := context.AfterFunc(ctx, func() { c.socket.abort(ctx.Err()) })
	c.amqp, err = amqp091.Open(c.socket, amqp091.Config{
		SASL:       []amqp091.Authentication{&sasl{e.Mechanism, login, properties}},
		Vhost:      e.VirtualHost,
		Heartbeat:  e.Options.Heartbeat,
		Locale:     "en_US",
		Properties: properties,
	})
	if !inTime() || err != nil {
		err = c.handshakeError(ctx, err, login)
		if greeted := c.amqp.Properties != nil; !greeted && errors.Is(err, transport.ErrUnreachable) {
			err = fmt.Errorf("%w; is it the stream or a TLS port?", err)
		} else if loggedIn := c.amqp.Config.ChannelMax > 0; !loggedIn && ctx.Err() == nil {
			err = endpoint.BlameLength(err, login)
		}
		c.socket.abort(err)
		return nil, err
	}

	e.Opened()
	c.channels, c.sizes.asking = make(chan struct{}, c.amqp.Config.ChannelMax), wake.NewLock()
	c.life, c.end = context.WithCancelCause(context.Background())
	closed := c.amqp.NotifyClose(make(chan *amqp091.Error, 1))
	blocked := c.amqp.NotifyBlocked(make(chan amqp091.Blocking, 1))
	c.workers.Go(func() {
		t.followAlarms(c, blocked)
		c.fail(c.closeError(<-closed))
	})
	c.workers.Go(func() { e.Renew(c.life, login, c.renew) })
	return c, nil
}

// renew passes a new login. A connection that an alarm blocks past the end of ctx, when
// the old login expires, is given up: the broker would refuse the messages waiting in it.
func (c *conn) renew(ctx context.Context, fresh transport.Credentials) error {
	defer context.AfterFunc(ctx, func() {
		if c.Err() == nil {
			c.fail(c.endpoint.LostError(errors.New("the login expired before the broker took the new one")))
		}
	})()
	return c.amqp.UpdateSecret(fresh.Password, "the token is about to expire")
}

func (c *conn) fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(cause)
	c.socket.abort(cause)
}

// MaxLinks leaves a fifth of the channels free, as some links open a second one for
// a moment.
func (c *conn) MaxLinks() int {
	const most = 100
	return max(min(cap(c.channels)*4/5, most), 1)
}

// Err returns what broke the connection.
func (c *conn) Err() error {
	if c.life.Err() == nil {
		return nil
	}
	return context.Cause(c.life)
}

// Close does the closing handshake, which keeps a warning out of the broker's log.
func (c *conn) Close() {
	c.mu.Lock()
	c.end(transport.ErrClosed)
	c.mu.Unlock()
	limit := time.AfterFunc(endpoint.WriteGrace, func() { c.socket.abort(transport.ErrClosed) })
	c.amqp.Close()
	limit.Stop()
	c.socket.abort(transport.ErrClosed)
	c.workers.Wait()
}

// background runs work on a goroutine that Close waits for, unless the
// connection is already broken.
func (c *conn) background(work func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.Err()
	if err == nil {
		c.workers.Go(work)
	}
	return err
}
