package transfer

import (
	"context"
	"errors"

	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/pipeformat"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// address is a message's offset and index.
type address struct {
	offset uint64
	index  int
}

// nextAt returns the lowest address that a message after a checkpoint can have.
func nextAt(c offsets.Checkpoint) address {
	place := checkpoint.PlaceOf(c)
	return address{place.Position(), place.Index}
}

func (a address) precedes(b address) bool {
	return a.offset < b.offset || a.offset == b.offset && a.index < b.index
}

func (a address) message() *streams.Message {
	return &streams.Message{Offset: a.offset, Index: a.index}
}

// shortWalk is a number of offsets that is quicker to read than to halve.
const shortWalk = 64

// search looks in the destination for a place in the source. Each copy's Sequence has the
// address of its original, and these rise, so it can search by halves.
type search struct {
	*Copy
	stream string
	target address
	// generation is the copy's present pass. An earlier one has the addresses of another
	// source, or the same ones again.
	generation pipeformat.Generation
	producers  map[uint64]string // by era
	// following is the original of the first copy that is known not to precede the target.
	following *address
}

// translate returns the checkpoint after the last copy of a message that a checkpoint of the
// source has passed. It reports whether messages that follow there may have expired.
func (c *Copy) translate(ctx context.Context, p *pair, from, own offsets.Checkpoint) (to offsets.Checkpoint, expired bool, err error) {
	extents, err := c.To.Client.Extents(ctx, p.to)
	if err != nil {
		return to, false, err
	}
	s, held := &search{Copy: c, stream: p.to, target: nextAt(from), producers: map[uint64]string{}}, extents[0]
	s.generation, _ = pipeformat.GenerationOf(own.Note)
	low, high, err := s.narrow(ctx, held.First, held.Next)
	if err != nil {
		return to, false, err
	}
	ahead := checkpoint.AheadOf(from)
	if len(ahead) > 0 {
		high = held.Next
	}
	to = offsets.Checkpoint{Next: low}
	if low < high {
		if to, err = s.walk(ctx, low, high, ahead); err != nil {
			return to, false, err
		}
	}
	if to.Fingerprint != 0 || s.following != nil && *s.following == s.target {
		return to, false, nil
	}
	extents, err = c.From.Client.Extents(ctx, p.from)
	if err != nil {
		return to, false, err
	}
	return to, held.First > 0 && s.target.offset < extents[0].Next || extents[0].First > s.target.offset, nil
}

// original returns the address in the source, if the present pass stored m.
func (s *search) original(m *streams.Message) (a address, isCopy bool) {
	a.offset, a.index = pipeformat.Input(m.Sequence, s.target.offset)
	era := pipeformat.Era(a.offset)
	if s.producers[era] == "" {
		s.producers[era] = s.generation.Producer(s.Name, era)
	}
	return a, m.Producer == s.producers[era]
}

func (s *search) open(ctx context.Context, low, high uint64, config streams.ReaderConfig) (*streams.Reader, error) {
	config.From, config.Until, config.SkipExpired = streams.Offset(low), streams.Offset(high-1), true
	config.BufferBytes = 1 << 20
	return s.To.Client.NewReader(ctx, s.stream, config)
}

// narrow returns a short range of offsets with the last copy that precedes the target, if there is one.
func (s *search) narrow(ctx context.Context, low, high uint64) (_, _ uint64, _ error) {
	for high-low > shortWalk {
		middle := low + (high-low)/2
		at, original, err := s.firstCopy(ctx, middle, high)
		switch {
		case err != nil:
			return 0, 0, err
		case original == nil:
			high = middle
		case original.precedes(s.target):
			low = at
		default:
			high, s.following = middle, original
		}
	}
	return low, high, nil
}

func (s *search) firstCopy(ctx context.Context, low, high uint64) (offset uint64, original *address, err error) {
	reader, err := s.open(ctx, low, high, streams.ReaderConfig{})
	if err != nil {
		return 0, nil, err
	}
	defer reader.Close()
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return 0, nil, err
		}
		if a, isCopy := s.original(m); isCopy {
			return m.Offset, &a, nil
		}
	}
	return 0, nil, nil
}

// walk lets a reader make the checkpoint, which knows how to lie in a bundle or among the
// parts of a message. The copies of what was handled ahead are listed as such.
func (s *search) walk(ctx context.Context, low, high uint64, ahead checkpoint.Ranges) (to offsets.Checkpoint, err error) {
	store, key := new(offsets.Memory), offsets.Key{Stream: s.stream, Reader: s.Name}
	reader, err := s.open(ctx, low, high, streams.ReaderConfig{Name: key.Reader, Store: store, ManualCommit: true})
	if err != nil {
		return to, err
	}
	defer func() { err = errors.Join(err, reader.Close()) }()
	var (
		handled checkpoint.Ranges
		run     *streams.Message // the first of those in a row that were handled ahead
		passed  bool
	)
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return to, err
		}
		original, isCopy := s.original(m)
		if isCopy && !passed && original.precedes(s.target) {
			if err := reader.Commit(ctx, m); err != nil {
				return to, err
			}
			continue
		}
		if isCopy && !passed {
			passed, s.following = true, &original
		}
		if isCopy && !ahead.Reaches(original.message()) {
			break
		}
		if !isCopy || !ahead.Has(original.message()) {
			run = nil
			continue
		}
		if run == nil {
			run = address{m.Offset, m.Index}.message()
		}
		handled = handled.With(run, m)
	}
	to, err = store.Load(ctx, key)
	to.Ahead = handled.AheadAt(to)
	return to, err
}
