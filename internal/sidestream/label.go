package sidestream

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/transport"
)

// Label is what each record says of its owner, for whoever surveys the broker. It is
// a stored format.
type Label struct {
	// Stream and Name are set if the side stream's own name has either shortened.
	Stream string `json:"stream,omitempty"`
	Name   string `json:"name,omitempty"`
	// Elsewhere is set if the stream was not in this virtual host when the writer began.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

// For returns the cell of a kind that belongs to a reader or producer of a stream.
func For(t transport.Transport, kind, stream, name string) *Cell {
	c := New(t, sidename.For(kind, stream, name))
	if !sidename.Readable(stream) || !sidename.Readable(name) {
		c.label = Label{Stream: stream, Name: name}
	}
	return c
}

// Locate makes the cell find out, before its first record, whether its owner's stream is Elsewhere.
func (c *Cell) Locate(stream string) *Cell {
	c.unlocated = stream
	return c
}

// locate never fails, since the label must not hold a record up.
func (c *Cell) locate(ctx context.Context) {
	if c.unlocated == "" {
		return
	}
	_, err := c.transport.Partitions(ctx, c.unlocated)
	if ctx.Err() == nil && !errors.Is(err, transport.ErrUnavailable) {
		c.unlocated, c.label.Elsewhere = "", errors.Is(err, transport.ErrStreamNotFound)
	}
}

// ReadLabel returns the label of a side stream's last record. It writes nothing.
func ReadLabel(ctx context.Context, t transport.Transport, sideStream string) (Label, error) {
	end, err := t.End(ctx, sideStream)
	if err != nil || end.Last == nil {
		return Label{}, err
	}
	last, err := parseRecord(end.Last)
	return last.Label, err
}
