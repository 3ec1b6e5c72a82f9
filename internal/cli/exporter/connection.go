package exporter

import (
	"context"

	"github.com/runnel/runnel/streams"
)

// connection dials until that works once. From then on the client reconnects
// by itself.
type connection struct {
	dial func() (*streams.Client, error)
	// slot holds the client, or nil. It is a lock whose wait can be cancelled.
	slot chan *streams.Client
}

func newConnection(dial func() (*streams.Client, error)) *connection {
	c := &connection{dial: dial, slot: make(chan *streams.Client, 1)}
	c.slot <- nil
	return c
}

// get lets a dial outlive ctx, since working through a list of URLs can take longer
// than a scrape may.
func (c *connection) get(ctx context.Context) (*streams.Client, error) {
	var (
		client *streams.Client
		err    error
	)
	select {
	case client = <-c.slot:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if client == nil {
			client, err = c.dial()
		}
		c.slot <- client
	}()
	select {
	case <-done:
		return client, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// close waits for a dial that is under way.
func (c *connection) close() {
	if client := <-c.slot; client != nil {
		client.Close()
	}
}
