package amqp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
)

var (
	errNoReplica  = fmt.Errorf("%w: the stream has no running replica", transport.ErrUnavailable)
	errAckTimeout = fmt.Errorf("%w: a delivery waited for longer than the broker's consumer_timeout", transport.ErrUnavailable)
	errCancelled  = fmt.Errorf("%w: the broker cancelled the consumer", transport.ErrUnavailable)
	errInUse      = fmt.Errorf("%w: it is in use", transport.ErrUnavailable)
	// errProtocol marks a connection that ended over something it carried. On a
	// reading connection that is a message which does not fit the protocol.
	errProtocol = errors.New("protocol failure")
)

func (c *conn) handshakeError(ctx context.Context, err error, login transport.Credentials) error {
	e := c.endpoint
	var refusal *amqp091.Error
	switch {
	case ctx.Err() != nil:
		return e.HandshakeError(ctx.Err())
	case errors.Is(err, amqp091.ErrSASL):
		return e.MechanismError()
	case errors.As(err, &refusal) && refusal.Server && refusal.Code == amqp091.AccessRefused:
		return e.LoginError(login)
	case errors.As(err, &refusal) && strings.Contains(refusal.Reason, "connection limit ("):
		return fmt.Errorf("%w at %s: %s", transport.ErrConnectionLimit, e.Address(), refusal.Reason)
	case errors.As(err, &refusal) && refusal.Server && refusal.Code == amqp091.NotAllowed:
		return e.VirtualHostError()
	case c.socket.Err() != nil:
		return e.HandshakeError(c.socket.Err())
	}
	return e.HandshakeError(err)
}

// closeError classifies the end of a connection.
func (c *conn) closeError(reason *amqp091.Error) error {
	socketErr := c.socket.Err()
	switch {
	case reason != nil && reason.Server && reason.Code == amqp091.InternalError,
		reason != nil && !reason.Server && socketErr == nil:
		return c.endpoint.LostError(fmt.Errorf("%w: %.200s", errProtocol, reason.Reason))
	case reason != nil && strings.HasPrefix(reason.Reason, "NOT_ALLOWED - number of channels opened"):
		return fmt.Errorf("%w at %s: %s", retry.ErrChannelLimit, c.endpoint.Address(), reason.Reason)
	case reason != nil && reason.Server && (reason.Code == amqp091.ConnectionForced || reason.Code == amqp091.ResourceError):
		return retry.Outage(c.endpoint.LostError(fmt.Errorf("the broker closed it: %.200s", reason.Reason)))
	case reason != nil && reason.Server:
		return c.endpoint.LostError(fmt.Errorf("the broker closed it: %.200s", reason.Reason))
	case socketErr != nil:
		return c.endpoint.LostError(socketErr)
	}
	return c.endpoint.LostError(amqp091.ErrClosed)
}

// closeCause returns why the connection ended, after a call failed with it.
func (c *conn) closeCause(err error) error {
	const reasonTimeout = 100 * time.Millisecond // the library fails calls before it says why
	select {
	case <-c.life.Done():
	case <-time.After(reasonTimeout):
		c.fail(c.endpoint.LostError(err))
	}
	return c.Err()
}

// translate turns the error of a library call into a classified one. Errors that
// are already classified pass through.
func (ch *channel) translate(err error) error {
	var refusal *amqp091.Error
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.As(err, new(classified)):
		return err
	case ch.released.Load():
		return transport.ErrClosed
	case errors.As(err, &refusal) && refusal.Server:
	case ch.IsClosed():
		refusal = ch.reason()
	}
	if refusal == nil || !refusal.Server || !refusal.Recover {
		return ch.conn.closeCause(err)
	}
	return classified{classify(refusal)}
}

// classified is an error that translate must leave as it is.
type classified struct{ error }

func (e classified) Unwrap() error { return e.error }

// ended returns why a consumer's deliveries stopped.
func (ch *channel) ended() error {
	if !ch.IsClosed() {
		return classified{errCancelled}
	}
	return classified{ch.translate(amqp091.ErrClosed)}
}

// classify reads a channel error. The broker uses one code for many faults, so its
// text decides. Only the start of that can be trusted: a name follows, which may hold
// any words, and the broker cuts the text at 255 characters.
func classify(refusal *amqp091.Error) error {
	_, text, _ := strings.Cut(refusal.Reason, " - ")
	starts := func(words string) bool { return strings.HasPrefix(text, words) }
	kind := transport.ErrUnavailable
	switch refusal.Code {
	case amqp091.NotFound:
		if starts("no ") {
			return transport.ErrStreamNotFound
		}
	case amqp091.AccessRefused:
		kind = transport.ErrAccessDenied
	case amqp091.ResourceLocked:
		return transport.ErrNotStream
	case amqp091.PreconditionFailed:
		switch {
		case starts("stream queue '"), starts("queue 'queue '"): // "does not have a running replica", in 4 and 3.13
			return errNoReplica
		case starts("invalid arg 'x-stream-offset'"), starts("inequivalent arg 'x-queue-type'"):
			return transport.ErrNotStream
		case starts("inequivalent arg"):
			kind = transport.ErrConflict
		case starts("exchange '"):
			return errInUse
		case starts("delivery acknowledgement on channel"):
			return errAckTimeout
		case starts("message size"):
			return sizeError(text)
		case starts("cannot declare queue '"):
			return fmt.Errorf("%w (max-queues, or cluster_queue_limit): %s", transport.ErrQueueLimit, text)
		case starts("invalid arg"):
			kind = transport.ErrInvalidConfig
		}
	}
	return fmt.Errorf("%w: %s", kind, refusal.Reason)
}

// asReadError reports a protocol failure as unreadable data.
func asReadError(err error) error {
	if errors.Is(err, errProtocol) {
		return fmt.Errorf("%w: the broker cannot hand a message over AMQP 0-9-1 (%s)", transport.ErrUnreadable, err.Error())
	}
	return err
}
