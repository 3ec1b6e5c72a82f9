package offsets

import (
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
// reader keeps its place when its URL changes.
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
	cell       *sidestream.Cell
	unmirrored *Checkpoint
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
	return sidestream.New(s.transport, sidename.For("checkpoint", key.Stream, key.Reader))
}

func (s *Stream) use(key Key) *streamKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse[key] == nil {
		s.inUse[key] = &streamKey{cell: s.newCell(key), mirroredAt: time.Now()}
	}
	return s.inUse[key]
}

// Load is never stale, even on a replica. It may write to get that assurance.
func (s *Stream) Load(ctx context.Context, key Key) (Checkpoint, error) {
	cell := s.use(key).cell
	value, err := cell.Load(ctx)
	checkpoint, imported, err := s.interpret(ctx, key, value, err)
	if imported {
		err = cell.Store(ctx, checkpoint) // so that AMQP finds it too
	}
	return checkpoint, err
}

// Peek writes nothing, and needs only read permission.
func (s *Stream) Peek(ctx context.Context, key Key) (Checkpoint, error) {
	value, err := s.newCell(key).Peek(ctx)
	checkpoint, _, err := s.interpret(ctx, key, value, err)
	return checkpoint, err
}

func (s *Stream) interpret(ctx context.Context, key Key, value json.RawMessage, readErr error) (checkpoint Checkpoint, imported bool, err error) {
	switch {
	case errors.Is(readErr, sidestream.ErrBadRecord):
		return checkpoint, false, fmt.Errorf("%w: %w", ErrBadRecord, readErr)
	case readErr != nil:
		return checkpoint, false, readErr
	case value == nil && s.server != nil:
		checkpoint, err = s.server.Load(ctx, key)
		return checkpoint, err == nil, err
	case value == nil || string(value) == "null":
		return checkpoint, false, ErrNoCheckpoint
	}
	err = checkpoint.UnmarshalJSON(value)
	return checkpoint, false, err
}

// Save returns once the broker has confirmed the checkpoint.
func (s *Stream) Save(ctx context.Context, key Key, checkpoint Checkpoint) error {
	k := s.use(key)
	if err := k.cell.Store(ctx, checkpoint); err != nil {
		return err
	}
	s.mu.Lock()
	k.unmirrored = &checkpoint
	due := time.Since(k.mirroredAt) >= mirrorInterval
	s.mu.Unlock()
	if due {
		s.mirror(ctx, key, k)
	}
	return nil
}

// mirror is only for other clients and tools, so its failure is not the
// caller's: the checkpoint itself is safe.
func (s *Stream) mirror(ctx context.Context, key Key, k *streamKey) {
	s.mu.Lock()
	checkpoint := k.unmirrored
	k.unmirrored, k.mirroredAt = nil, time.Now()
	s.mu.Unlock()
	if s.server != nil && checkpoint != nil {
		ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
		defer cancel()
		if checkpoint.Next == 0 {
			// An entry before the first message would look like a loss over AMQP.
			if _, err := s.server.Load(ctx, key); err != nil {
				return
			}
		}
		_ = s.server.Save(ctx, key, *checkpoint)
	}
}

// Delete leaves a record that there is no checkpoint, so that the copy in the
// broker's tracking is not picked up again. Once the stream itself is gone, it
// removes the checkpoint stream instead.
func (s *Stream) Delete(ctx context.Context, key Key) error {
	k := s.use(key)
	s.mu.Lock()
	k.unmirrored = nil
	s.mu.Unlock()
	_, err := s.transport.Partitions(ctx, key.Stream)
	if errors.Is(err, transport.ErrStreamNotFound) {
		k.cell.Close()
		return k.cell.Remove(ctx)
	}
	if err != nil {
		return err
	}
	return k.cell.Store(ctx, nil)
}

// Release copies the last checkpoint to the broker's tracking, and closes the
// key's link.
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
