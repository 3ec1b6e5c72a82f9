// Package resume keeps a named import from going on with another input than it began with.
//
// An import skips the lines whose numbers its name has stored. Before anything new is sent,
// those lines are compared with what was stored: with a digest that the last complete run
// recorded, and beyond that with the messages in the stream.
package resume

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/murmur3"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

// Config describes an import.
type Config struct {
	Client       *streams.Client
	Stream, Name string
	Route        streams.Route
	// Producer holds the name.
	Producer *streams.Producer
	// Resume is unset if the name is known to be unused. Force leaves the input unchecked.
	Resume, Force bool
	// PlainLines is set if a line can be stored before its writer has finished it.
	PlainLines bool
	Notef      func(format string, args ...any)
}

// Mismatch is an input that differs from what the name has stored. Nothing of it was sent.
type Mismatch struct{ Name, How string }

func (e *Mismatch) Error() string {
	return fmt.Sprintf("this is not the input that %q began with: %s", e.Name, e.How)
}

// Import stands between the input and the producer. A message's Sequence is its line's number.
type Import struct {
	Config
	// Skipped counts the messages that were kept from the producer, as they are stored.
	Skipped uint64

	partitions []*partition
	picker     superstream.Picker
	// top is the highest line stored, and checking is set until the input has been compared up to it.
	top      uint64
	checking bool
	recorded span
	// held are the lines below top that a partition lacks.
	held      []streams.Message
	heldBytes int
	unchecked uint64

	// taken stands for the input so far.
	taken record
}

type partition struct {
	stream string
	last   uint64
	// stored covers the lines after the recorded ones that the stream still has.
	stored span
}

// span is a range of lines, with the digests of those stored and of those in the input.
type span struct {
	from, to  uint64
	want, got uint64
	// cut, if set, is the length of the last body, which may have been stored unfinished.
	cut *int
	// grown is set if the input has more there, and ended if only the LF of a CRLF was missing.
	grown, ended bool
}

// digestOf is a stored format. The digest of several lines is the sum of theirs.
func digestOf(number uint64, key string, body []byte) uint64 {
	digest, _ := murmur3.SeedSum128(number, murmur3.StringSum64(key), body)
	return digest
}

// add reports whether the span covers m.
func (s *span) add(m *streams.Message) bool {
	if m.Sequence < s.from || m.Sequence > s.to {
		return false
	}
	body := m.Body
	switch {
	case m.Sequence < s.to || s.cut == nil:
	case len(body) > *s.cut:
		body, s.grown = body[:*s.cut], true
	case len(body) == *s.cut-1:
		body, s.ended = append(slices.Clip(body), '\r'), true
	}
	s.got += digestOf(m.Sequence, m.Key, body)
	return true
}

// Open finds out what the name has stored.
func Open(ctx context.Context, config Config) (*Import, error) {
	im, t := &Import{Config: config}, config.Client.Transport()
	bound, err := superstream.Bound(ctx, t, im.Stream)
	if err != nil {
		return nil, err
	}
	for _, stream := range superstream.Distinct(bound) {
		im.partitions = append(im.partitions, &partition{stream: stream})
	}
	if im.Resume {
		err = wake.ForEach(ctx, len(im.partitions), func(ctx context.Context, i int) (err error) {
			p := im.partitions[i]
			if p.last = im.Producer.LastSequence(); len(im.partitions) > 1 {
				p.last, err = dedup.LastSequence(ctx, t, p.stream, im.Name)
			}
			return err
		})
	}
	for _, p := range im.partitions {
		im.top = max(im.top, p.last)
	}
	switch {
	case err != nil:
		return nil, err
	case im.top == 0:
		im.save(ctx)
		return im, nil
	case im.Force:
		return im, nil
	}
	if im.picker = superstream.ByHash(bound); im.Route == streams.RouteByKey {
		if im.picker, err = superstream.ByKey(ctx, t, im.Stream, bound, superstream.LayoutOf(t, im.Stream)); err != nil {
			return nil, err
		}
	}
	im.checking = true
	return im, im.readStored(ctx)
}

// Send takes the input's messages in order.
func (im *Import) Send(ctx context.Context, m streams.Message) (err error) {
	if im.checking && m.Sequence > im.top { // the input has an empty line there
		return im.mismatch("it has no message in line %d, which is stored", im.top)
	}
	if im.checking {
		err = im.compare(ctx, &m)
	} else {
		err = im.Producer.Send(ctx, m)
	}
	if err != nil {
		return err
	}
	im.taken.Line, im.taken.lastBytes = m.Sequence, len(m.Body)
	im.taken.Digest += digestOf(m.Sequence, m.Key, m.Body)
	if im.checking && m.Sequence == im.top {
		return im.conclude(ctx)
	}
	return nil
}

const (
	// maxHeldBytes is far above what a producer leaves unconfirmed, with the largest message.
	maxHeldBytes = 1 << 30
	messageBytes = 256
)

func (im *Import) compare(ctx context.Context, m *streams.Message) error {
	if im.recorded.add(m) {
		im.Skipped++
		return nil
	}
	i, err := im.picker.Pick(ctx, m.Key)
	if err != nil {
		return err
	}
	if p := im.partitions[i]; m.Sequence <= p.last {
		if im.Skipped++; !p.stored.add(m) {
			im.unchecked++
		}
		return nil
	}
	if im.heldBytes += len(m.Body) + messageBytes; im.heldBytes > maxHeldBytes {
		return im.mismatch("too many of its first %d lines are not stored", im.top)
	}
	im.held = append(im.held, *m)
	im.held[len(im.held)-1].Body = slices.Clone(m.Body)
	return nil
}

// conclude judges the lines up to top, and sends those that are missing.
func (im *Import) conclude(ctx context.Context) error {
	spans := []*span{&im.recorded}
	for _, p := range im.partitions {
		spans = append(spans, &p.stored)
	}
	if i := slices.IndexFunc(spans, func(s *span) bool { return s.got != s.want }); i >= 0 {
		return im.mismatch("it differs from what is stored, within lines %d to %d", spans[i].from, spans[i].to)
	}
	im.checking = false
	if im.unchecked > 0 {
		im.Notef("runnel: warning: %d of the stored lines can no longer be read, and were not compared with the input", im.unchecked)
	}
	for _, m := range im.held {
		if err := im.Producer.Send(ctx, m); err != nil {
			return err
		}
	}
	im.held = nil
	if i := slices.IndexFunc(spans, func(s *span) bool { return s.grown }); i >= 0 {
		im.Notef("runnel: warning: line %d has grown since it was stored, and the rest of it is not sent", spans[i].to)
	}
	if slices.ContainsFunc(spans, func(s *span) bool { return s.grown || s.ended }) {
		im.Finish(ctx, false) // a later run would not expect that in the middle
	}
	return nil
}

func (im *Import) mismatch(format string, args ...any) error {
	return &Mismatch{im.Name, fmt.Sprintf(format, args...)}
}

// End is called at the end of the input.
func (im *Import) End() error {
	if im.checking {
		return im.mismatch("it ends before line %d, which is stored", im.top)
	}
	return nil
}

// Finish records the input so far, if all of it gets confirmed. The producer must still hold
// the name. With unended, the last line had no newline.
func (im *Import) Finish(ctx context.Context, unended bool) {
	if im.checking || im.taken.Line < max(im.top, 1) || im.Producer.Flush(ctx) != nil {
		return
	}
	if im.taken.Cut = nil; unended && im.PlainLines {
		im.taken.Cut = &im.taken.lastBytes
	}
	im.save(ctx)
}
