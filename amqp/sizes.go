package amqp

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// sizeError is the broker's refusal of a body. The text ends with the limit.
type sizeError string

func (e sizeError) Error() string {
	return fmt.Sprintf("%v (max_message_size): %s", transport.ErrBrokerLimit, string(e))
}

func (e sizeError) Unwrap() error { return transport.ErrBrokerLimit }

func (e sizeError) limit() (int64, error) {
	return strconv.ParseInt(string(e[strings.LastIndexByte(string(e), ' ')+1:]), 10, 64)
}

// sizeLimit is what a connection has learnt of max_message_size, which the broker
// does not announce.
type sizeLimit struct {
	asking wake.Lock
	fits   atomic.Int64 // the most that is known to
	exact  atomic.Bool  // nothing more does; it is set after fits
}

func (s *sizeLimit) known(bytes int) (fitting int, ok bool) {
	exact, fits := s.exact.Load(), int(s.fits.Load())
	return min(bytes, fits), exact || bytes <= fits
}

// Fit tries a body of that size, unless the connection knows the answer.
func (p *publisher) Fit(ctx context.Context, bytes int) (int, error) {
	c := p.lease.Conn
	if fitting, ok := c.sizes.known(bytes); ok {
		return fitting, nil
	}
	defer waiting.For(ctx, "the broker to try a message's size, which it does not during an alarm").End()
	if err := c.sizes.asking.Acquire(ctx); err != nil {
		return 0, err
	}
	// The trial outlives ctx, so that the next call need not repeat it.
	done := make(chan error, 1)
	err := c.background(func() {
		defer c.sizes.asking.Release()
		done <- c.trySize(bytes)
	})
	if err != nil {
		c.sizes.asking.Release()
		return 0, err
	}
	select {
	case err := <-done:
		fitting, _ := c.sizes.known(bytes)
		return fitting, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// trySize publishes to no queue, in a transaction that it rolls back, so that the
// broker does not count an unroutable message either.
func (c *conn) trySize(bytes int) error {
	if _, ok := c.sizes.known(bytes); ok {
		return nil
	}
	// Bundles grow with the load, and should not need a trial for each step.
	bytes = max(bytes, min(8*bytes, transport.MaxBodyBytes/2))
	err := c.use(c.life, func(ch *channel) error {
		if err := ch.Tx(); err != nil {
			return err
		}
		if err := ch.Publish("", "", false, false, amqp091.Publishing{Body: make([]byte, bytes)}); err != nil {
			return err
		}
		return ch.TxRollback()
	})
	var refusal sizeError
	switch {
	case errors.As(err, &refusal):
		limit, unreadable := refusal.limit()
		if unreadable != nil {
			return err
		}
		c.sizes.fits.Store(limit)
		c.sizes.exact.Store(true)
	case err == nil, errors.Is(err, transport.ErrAccessDenied): // the size is checked first
		c.sizes.fits.Store(int64(bytes))
	case c.Err() != nil:
		return c.Err()
	default:
		return err
	}
	return nil
}

// frameReserve is for what a frame holds beside a message's properties, and for the
// headers that the broker adds when it delivers them. Without room for those, the
// message would be stored and then break every reader's connection.
const frameReserve = 256

// propertyRoom is how large a message's properties may be. Unlike the body they must
// fit one frame. It is 0 if those of any valid message do.
func (c *conn) propertyRoom() int {
	frame := c.amqp.Config.FrameSize
	if frame == 0 || frame >= 2*transport.MaxHeaderBytes {
		return 0
	}
	return frame - frameReserve
}

// propertyBytes is the size of a message's properties in a frame, or slightly more.
func propertyBytes(p *amqp091.Publishing) int {
	size := len(p.MessageId) + len(p.CorrelationId) + len(p.ContentType) + len(p.ContentEncoding) + len(p.Type) + len(p.AppId)
	return size + len(p.ReplyTo) + tableBytes(p.Headers)
}

func tableBytes(table amqp091.Table) (size int) {
	for key, value := range table {
		size += 1 + len(key) + valueBytes(value)
	}
	return size
}

// valueBytes includes the value's type, and its length if it has one.
func valueBytes(value any) int {
	size := 5
	switch v := value.(type) {
	case string:
		return size + len(v)
	case []byte:
		return size + len(v)
	case amqp091.Table:
		return size + tableBytes(v)
	case []any:
		for _, element := range v {
			size += valueBytes(element)
		}
		return size
	}
	return 9
}

// checkFrame refuses properties for which the broker would close the connection. Only
// the first message of a batch can have such.
func (c *conn) checkFrame(b *batch) error {
	if room := c.propertyRoom(); room > 0 {
		if size := propertyBytes(&b.entries[0].publishing); size > room {
			return fmt.Errorf("%w: a message's headers take %d bytes, and the broker's frame_max of %d leaves them %d",
				transport.ErrBrokerLimit, size, c.amqp.Config.FrameSize, room)
		}
	}
	return nil
}
