package native

import (
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// noStream is a name that the broker lets nobody declare.
const noStream = "amq.runnel-alarm-check"

var errDiskAlarm = fmt.Errorf("%w: it is low on disk space", transport.ErrAlarm)

// Alarm asks on a connection that never publishes, as the others may be blocked.
func (t *Transport) Alarm(ctx context.Context) error {
	l, err := t.control(ctx)
	if err != nil {
		return err
	}
	defer l.Release()
	return l.Conn.alarm(ctx)
}

// alarm declares a publisher that cannot exist. The protocol has no notice of an alarm,
// but during one the broker refuses this before it looks for the stream.
func (c *conn) alarm(ctx context.Context) error {
	id, err := c.attach(&c.publishers, placeholder{}) // an id in use is refused in the same way
	if err != nil {
		return err
	}
	defer c.free(&c.publishers, id)
	err = c.ask(ctx, wire.NewRequest(wire.DeclarePublisher).Uint8(id).Text("").Text(noStream), nil)
	switch {
	case refused(err, wire.PreconditionFailed):
		return errDiskAlarm
	case errors.As(err, new(refusal)):
		return nil
	}
	return err
}

// placeholder is a link that only reserves an id.
type placeholder struct{}

func (placeholder) streamName() string { return noStream }
func (placeholder) fail(error)         {}

// renew passes a new login, unless there is an alarm. The broker would then not know the
// command, write it to its log with the secret, and close the connection.
func (c *conn) renew(ctx context.Context, fresh transport.Credentials) error {
	if err := c.alarm(ctx); err != nil {
		return err
	}
	return c.ask(ctx, c.authentication(fresh), nil)
}
