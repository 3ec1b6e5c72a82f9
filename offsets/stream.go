package offsets

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/transport"
)

const (
	// mirrorInterval is long because each mirrored offset takes one in the stream.
	mirrorInterval = time.Minute
	mirrorTimeout  = time.Second // short, as a Save waits for it
)

// Stream is the default store. It keeps each checkpoint in a small stream named
// runnel.checkpoint.STREAM.READER.HASH, which both protocols can reach, so a
// reader keeps its place when its URL changes. A reader that has lost its place to
// a newer one cannot move the checkpoint: see Fencing.
//
// Over the stream protocol it also copies the offset to the broker's own
// tracking now and then, and starts from there if it has never held anything.
// That lets a reader move here from another client, and back.
type Stream struct {
	transport transport.Transport
	server    *Server // nil without offset tracking

	mu    sync.Mutex
	inUse map[Key]*streamKey
}

type streamKey struct {
	cell *sidestream.Cell
	// Stream.mu guards the rest.
	claimed    bool
	saved      *Checkpoint // the last one
	mirrored   bool        // saved is in the broker's tracking
	mirroredAt time.Time
}

var (
	_ Peeker   = (*Stream)(nil)
	_ Releaser = (*Stream)(nil)
)

// NewStream returns a store on t. Its links end with Release, or with t.
func NewStream(t transport.Transport) *Stream {
	server, _ := NewServer(t)
	return &Stream{transport: t, server: server, inUse: map[Key]*streamKey{}}
}

func (s *Stream) newCell(key Key) *sidestream.Cell {
	return sidestream.For(s.transport, "checkpoint", key.Stream, key.Reader).Locate(key.Stream)
}

func streamOf(key Key) string { return sidename.For("checkpoint", key.Stream, key.Reader) }

func (s *Stream) use(key Key) *streamKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse[key] == nil {
		s.inUse[key] = &streamKey{cell: s.newCell(key), mirroredAt: time.Now()}
	}
	return s.inUse[key]
}

// Load is never stale, even on a replica. It may write to get that assurance, but
// creates no stream for a key that has nothing stored.
func (s *Stream) Load(ctx context.Context, key Key) (Checkpoint, error) {
	if !sidestream.IsWriter(ctx) {
		if unused, err := s.unused(ctx, key); unused || err != nil {
			return Checkpoint{}, cmp.Or(err, ErrNoCheckpoint)
		}
	}
	value, err := s.use(key).cell.Load(ctx)
	checkpoint, imported, err := s.interpret(ctx, key, value, err)
	if imported { // store it, so that AMQP finds it too
		return s.rewrite(ctx, key)
	}
	return checkpoint, err
}

// unused reports whether a key has no stream here, and nothing in the broker's tracking.
func (s *Stream) unused(ctx context.Context, key Key) (bool, error) {
	exists, err := s.use(key).cell.Exists(ctx)
	if exists || err != nil {
		return false, err
	}
	if _, _, err = s.interpret(ctx, key, nil, nil); errors.Is(err, ErrNoCheckpoint) {
		return true, nil
	}
	return false, err
}

// rewrite stores the checkpoint again, which makes it this store's own.
func (s *Stream) rewrite(ctx context.Context, key Key) (checkpoint Checkpoint, err error) {
	err = s.use(key).cell.Update(ctx, func(held sidestream.Value) (_ any, err error) {
		if held.Erased {
			return nil, fmt.Errorf("%q: %w", streamOf(key), ErrErased)
		}
		checkpoint, _, err = s.interpret(ctx, key, held.JSON, nil)
		return checkpoint, err
	})
	return checkpoint, explain(err)
}

// Peek writes nothing, and needs only read permission.
func (s *Stream) Peek(ctx context.Context, key Key) (Checkpoint, error) {
	value, err := s.newCell(key).Peek(ctx)
	checkpoint, _, err := s.interpret(ctx, key, value, err)
	return checkpoint, err
}

func (s *Stream) interpret(ctx context.Context, key Key, value json.RawMessage, readErr error) (checkpoint Checkpoint, imported bool, err error) {
	if readErr != nil {
		return checkpoint, false, explain(readErr)
	}
	if value == nil && s.server != nil {
		checkpoint, err = s.server.Load(ctx, key)
		return checkpoint, err == nil, err
	}
	checkpoint, err = decode(value)
	return checkpoint, false, err
}

func decode(value json.RawMessage) (checkpoint Checkpoint, err error) {
	if value == nil || string(value) == "null" {
		return checkpoint, ErrNoCheckpoint
	}
	err = checkpoint.UnmarshalJSON(value)
	return checkpoint, err
}

func explain(err error) error {
	switch {
	case errors.Is(err, sidestream.ErrBadRecord):
		return fmt.Errorf("%w: %w", ErrBadRecord, err)
	case errors.Is(err, ErrErased):
		return fmt.Errorf("%w; keep such policies off runnel.*, and set or delete the checkpoint", err)
	}
	return err
}

// Save returns once the broker has confirmed the checkpoint. It fences a reader that
// is running.
func (s *Stream) Save(ctx context.Context, key Key, checkpoint Checkpoint) error {
	k := s.use(key)
	err := k.cell.Store(ctx, checkpoint)
	if err == nil {
		s.noteSaved(ctx, key, k, checkpoint)
	}
	return err
}

func (s *Stream) noteSaved(ctx context.Context, key Key, k *streamKey, checkpoint Checkpoint) {
	s.mu.Lock()
	k.saved, k.mirrored = &checkpoint, false
	due := time.Since(k.mirroredAt) >= mirrorInterval
	s.mu.Unlock()
	if due {
		s.mirror(ctx, key, k)
	}
}

// mirror is only for other clients and tools, so its failure is not the
// caller's: the checkpoint itself is safe.
func (s *Stream) mirror(ctx context.Context, key Key, k *streamKey) {
	s.mu.Lock()
	checkpoint, mirrored := k.saved, k.mirrored
	k.mirrored, k.mirroredAt = true, time.Now()
	s.mu.Unlock()
	if s.server == nil || checkpoint == nil || mirrored {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	// The broker's tracking cannot compare and set, so look for a successor first.
	if stored, err := s.Peek(ctx, key); err != nil || stored != checkpoint.inUTC() {
		return
	}
	if checkpoint.Next == 0 {
		// An entry before the first message would look like a loss over AMQP.
		if _, err := s.server.Load(ctx, key); err != nil {
			return
		}
	}
	_ = s.server.Save(ctx, key, *checkpoint)
}

// Delete leaves a record that there is no checkpoint, so that the copy in the
// broker's tracking is not picked up again. Once the stream itself is gone, it
// removes the checkpoint stream instead. For a key with nothing stored it writes nothing.
func (s *Stream) Delete(ctx context.Context, key Key) error {
	k := s.use(key)
	s.mu.Lock()
	k.saved = nil
	s.mu.Unlock()
	_, err := s.transport.Partitions(ctx, key.Stream)
	if errors.Is(err, transport.ErrStreamNotFound) {
		k.cell.Close()
		return k.cell.Remove(ctx)
	}
	if err != nil {
		return err
	}
	// A user who may not ask the broker's tracking cannot know that the record is needless.
	if unused, err := s.unused(ctx, key); unused || err != nil && !errors.Is(err, transport.ErrAccessDenied) {
		return err
	}
	return k.cell.Store(ctx, nil)
}

// Release copies the last checkpoint to the broker's tracking, and closes the
// key's links.
func (s *Stream) Release(ctx context.Context, key Key) error {
	s.mu.Lock()
	k := s.inUse[key]
	delete(s.inUse, key)
	s.mu.Unlock()
	if k != nil {
		s.mirror(ctx, key, k)
		k.cell.Close()
	}
	return nil
}
