package native

import (
	"bytes"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// receive hands each incoming frame to its link or caller, until the connection
// breaks.
func (c *conn) receive() {
	for {
		key, err := c.frames.Next()
		switch {
		case err != nil:
		case key == wire.Deliver:
			err = c.receiveChunk()
		default:
			err = c.receiveControl(key)
		}
		if err != nil {
			_ = c.lost(err)
			return
		}
	}
}

func (c *conn) receiveChunk() error {
	id, err := c.frames.Uint8()
	if err != nil {
		return err
	}
	if s, ok := c.linkAt(&c.readers, id).(*subscription); ok {
		return s.backlog.receive(c.frames)
	}
	return nil
}

func (c *conn) receiveControl(key wire.Key) error {
	content, err := c.frames.Borrow()
	if err != nil {
		return err
	}
	fields := wire.NewFields(content)
	switch key {
	case wire.PublishConfirm:
		id, highest := fields.Uint8(), fields.HighestID()
		if p, ok := c.linkAt(&c.publishers, id).(*publisher); ok && fields.Err() == nil {
			p.confirm(id, highest)
		}
	case wire.PublishError:
		id, _, _, code := fields.Uint8(), fields.Uint32(), fields.Uint64(), fields.Code()
		if p, ok := c.linkAt(&c.publishers, id).(*publisher); ok {
			p.refuse(code)
		}
	case wire.MetadataUpdate:
		// The same frame announces a new leader and a deletion. Opening the link
		// again tells them apart.
		if _, stream := fields.Code(), fields.Text(); stream != "" {
			c.failLinks(stream, retry.Outage(fmt.Errorf("%w: the stream moved or was deleted", transport.ErrUnavailable)))
		}
	case wire.ConsumerUpdate:
		request, id, active := fields.Uint32(), fields.Uint8(), fields.Uint8() == 1
		u := update{request, active, time.Now()}
		if m, ok := c.linkAt(&c.readers, id).(*member); fields.Err() == nil && (!ok || !m.offer(u)) {
			c.background(func() { c.acknowledge(u) })
		}
	case wire.Close:
		_, code, reason := fields.Uint32(), fields.Code(), fields.Text()
		if code == wire.FrameTooLarge {
			c.fail(fmt.Errorf("%w: the broker's stream.frame_max is %d", refusal(code), c.frameMax))
		}
		return fmt.Errorf("the broker closed it: %q", reason)
	case wire.Credit | wire.Response:
		// Credit crossed with the end of its subscription. This reply alone has no
		// correlation id.
	default:
		if key&wire.Response != 0 && len(content) >= 4 {
			c.answer(fields.Uint32(), content[4:])
		}
	}
	return fields.Err()
}

func (c *conn) answer(correlation uint32, content []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply, waiting := c.calls[correlation]; waiting {
		delete(c.calls, correlation)
		reply <- bytes.Clone(content)
	}
}
