package resume

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

// record stands for the input up to a line, all of which is stored. It is a stored format.
type record struct {
	Line   uint64 `json:"line"`
	Digest uint64 `json:"digest,string"`
	// Cut is the length of that line's body, if it had no newline.
	Cut *int `json:"cut,omitempty"`
	// Next has for each partition an offset below which no later line lies.
	Next []uint64 `json:"next"`

	lastBytes int
}

func (im *Import) cell() *sidestream.Cell {
	return sidestream.For(im.Client.Transport(), "import", im.partitions[0].stream, im.Name)
}

// save may fail, as for a user without the permission. The stream itself is then read instead.
func (im *Import) save(ctx context.Context) {
	r, cell := im.taken, im.cell()
	defer cell.Close()
	r.Next = make([]uint64, len(im.partitions))
	err := retry.Each(ctx, len(r.Next), func(ctx context.Context, i int) error {
		end, err := im.Client.Transport().End(ctx, im.partitions[i].stream)
		r.Next[i] = end.Next
		return unlessUnreadable(err)
	})
	if err == nil {
		err = retry.Call(ctx, func() error { return cell.Store(ctx, r) })
	}
	if err != nil && ctx.Err() == nil && r.Line > 0 {
		im.Notef("runnel: warning: cannot record the input's digest, so --resume can check it only while the stream has its lines: %v", err)
	}
}

// load returns the record of nothing if there is none that fits.
func (im *Import) load(ctx context.Context) (r record) {
	var value json.RawMessage
	err := retry.Call(ctx, func() (err error) {
		value, err = im.cell().Peek(ctx)
		return err
	})
	if err != nil || json.Unmarshal(value, &r) != nil || r.Line > im.top || len(r.Next) != len(im.partitions) || r.Cut != nil && *r.Cut < 0 {
		return record{Next: make([]uint64, len(im.partitions))}
	}
	return r
}

// unlessUnreadable lets the check end at a message that AMQP cannot carry.
func unlessUnreadable(err error) error {
	if errors.Is(err, streams.ErrUnreadable) {
		return nil
	}
	return err
}

// readStored fills the spans in.
func (im *Import) readStored(ctx context.Context) error {
	r := im.load(ctx)
	im.recorded = span{from: 1, to: r.Line, want: r.Digest, cut: r.Cut}
	return wake.ForEach(ctx, len(im.partitions), func(ctx context.Context, i int) error {
		if im.partitions[i].last <= r.Line {
			return nil
		}
		return unlessUnreadable(im.readPartition(ctx, im.partitions[i], r.Line, r.Next[i]))
	})
}

// readPartition sums up the lines after one, which lie from an offset on.
func (im *Import) readPartition(ctx context.Context, p *partition, after, offset uint64) error {
	extents, err := im.Client.Extents(ctx, p.stream)
	if err != nil {
		return err
	}
	s, oldest := &p.stored, extents[0].First
	if oldest <= offset {
		s.from = after + 1
	}
	reader, err := im.Client.NewReader(ctx, p.stream, streams.ReaderConfig{
		From: streams.Offset(max(offset, oldest)), Until: streams.End(), ReuseBuffers: true,
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	for m, err := range reader.Messages(ctx) {
		if errors.Is(err, streams.ErrExpired) { // what was read so far still counts
			break
		} else if err != nil {
			return err
		}
		// Over AMQP a cluster can store a line twice.
		if m.Producer != im.Name || m.Sequence <= max(after, s.to) {
			continue
		}
		if s.from == 0 {
			s.from = m.Sequence
		}
		s.to, s.want = m.Sequence, s.want+digestOf(m.Sequence, m.Key, m.Body)
		if m.Sequence == im.top && im.PlainLines {
			s.cut = new(len(m.Body))
		}
		if m.Sequence >= p.last {
			break
		}
	}
	return nil
}
