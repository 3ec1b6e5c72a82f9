package pipe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/internal/pipeformat"
	"github.com/runnel/runnel/offsets"
)

var (
	errStoreTooPlain  = fmt.Errorf("%w: a pipe needs a Store that keeps whole checkpoints, and this one drops Note", errors.ErrUnsupported)
	errOutputsInDoubt = errors.New("outputs were unconfirmed at the last hand-over")
)

// store is the reader's checkpoint store, through which a pipe follows the reader. A claim
// starts a partition, each save waits for its outputs' confirms, and a release ends it. The
// reader does these one at a time for a partition, and never sees a Note. It is no Peeker,
// so that a reader cannot start before its claim, as it otherwise would in a broker's alarm.
type store struct {
	offsets.Store
	sink Sink
	// partitions is read for each input, so one who adds to it replaces it, under adding.
	partitions atomic.Pointer[map[string]*partition]
	adding     sync.Mutex
}

type partition struct {
	outlet
	// stored is the Note in the store, and proven is set once that has shown to keep one.
	stored string
	proven bool
}

var (
	_ offsets.Claimer  = (*store)(nil)
	_ offsets.Releaser = (*store)(nil)
)

func newStore(inner offsets.Store, sink Sink) *store {
	s := &store{Store: offsets.Fencing(inner), sink: sink}
	s.partitions.Store(&map[string]*partition{})
	return s
}

func (s *store) partition(key offsets.Key) *partition {
	s.adding.Lock()
	defer s.adding.Unlock()
	all := *s.partitions.Load()
	if all[key.Stream] == nil {
		all = maps.Clone(all)
		all[key.Stream] = &partition{outlet: outlet{sink: s.sink, pipe: key.Reader}}
		s.partitions.Store(&all)
	}
	return all[key.Stream]
}

// outlet is for a partition that has been claimed.
func (s *store) outlet(stream string) *outlet { return &(*s.partitions.Load())[stream].outlet }

func (s *store) Load(ctx context.Context, key offsets.Key) (offsets.Checkpoint, error) {
	checkpoint, err := s.Store.Load(ctx, key)
	checkpoint.Note = ""
	return checkpoint, err
}

// Claim stores a new generation before any of its outputs can be sent. Without a
// checkpoint, the reader's save of its start does that.
func (s *store) Claim(ctx context.Context, key offsets.Key) (offsets.Checkpoint, error) {
	load, p := s.Store.Load, s.partition(key)
	if p.flush(ctx) != nil { // the reader's own place may lie after them
		return offsets.Checkpoint{}, errOutputsInDoubt
	}
	if claimer, ok := s.Store.(offsets.Claimer); ok {
		load = claimer.Claim
	}
	checkpoint, err := load(ctx, key)
	if err != nil && !errors.Is(err, offsets.ErrNoCheckpoint) {
		return checkpoint, err
	}
	g, found := pipeformat.GenerationOf(checkpoint.Note)
	p.mu.Lock()
	if g.Seed != p.generation.Seed || g.First != "" { // or else the reader may go on where it was
		p.generation = g
	}
	p.mu.Unlock()
	p.stored, p.proven, checkpoint.Note = checkpoint.Note, found, ""
	if err == nil && !found {
		err = s.Swap(ctx, offsets.Move{Key: key, From: &checkpoint, To: checkpoint})
	}
	return checkpoint, err
}

func (s *store) Swap(ctx context.Context, move offsets.Move) error {
	p := s.partition(move.Key)
	if err := p.flush(ctx); err != nil {
		return err
	}
	p.mu.Lock()
	move.To.Note = p.generation.Note(move.To.Fingerprint != 0)
	p.mu.Unlock()
	if move.From != nil {
		from := *move.From
		from.Note, move.From = p.stored, &from
	}
	var err error
	if swapper, ok := s.Store.(offsets.Swapper); ok {
		err = swapper.Swap(ctx, move)
	} else {
		err = s.Save(ctx, move.Key, move.To)
	}
	if err == nil && !p.proven {
		err = s.checkNote(ctx, move.Key)
	}
	if err == nil {
		p.stored, p.proven = move.To.Note, true
	}
	return err
}

func (s *store) Check(ctx context.Context, key offsets.Key, held offsets.Checkpoint) error {
	checker, ok := s.Store.(offsets.Checker)
	if !ok {
		return nil
	}
	held.Note = s.partition(key).stored
	return checker.Check(ctx, key, held)
}

func (s *store) checkNote(ctx context.Context, key offsets.Key) error {
	held, err := s.Store.Load(ctx, key)
	if err == nil && held.Note == "" {
		return errStoreTooPlain
	}
	return err
}

// Release frees the producer's name for the partition's next reader.
func (s *store) Release(ctx context.Context, key offsets.Key) error {
	err := s.partition(key).close()
	if releaser, ok := s.Store.(offsets.Releaser); ok {
		err = errors.Join(err, releaser.Release(ctx, key))
	}
	return err
}
