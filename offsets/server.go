package offsets

import (
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// Server keeps checkpoints in the broker's own offset tracking, as the other
// stream clients do, and needs only read permission on the stream.
//
// It keeps Next alone. So it cannot notice a stream that was created again, and
// messages that passed an incomplete split one are repeated after a restart, as is
// the start of a bundle in which the reader stopped.
// Each save takes an offset in the stream, and retention erases a checkpoint
// once it passes it.
type Server struct {
	tracker transport.OffsetTracker
	// saving keeps one save from spoiling the read-back of another.
	saving wake.Lock
}

// NewServer fails with errors.ErrUnsupported unless t speaks the stream
// protocol.
func NewServer(t transport.Transport) (*Server, error) {
	tracker, ok := transport.Find[transport.OffsetTracker](t)
	if !ok {
		return nil, fmt.Errorf("%w: the %s transport has no server-side offset tracking", errors.ErrUnsupported, t.Name())
	}
	return &Server{tracker, wake.NewLock()}, nil
}

// Load returns the offset after the one that the broker holds.
func (s *Server) Load(ctx context.Context, key Key) (Checkpoint, error) {
	last, found, err := s.tracker.QueryOffset(ctx, key.Stream, key.Reader)
	if err != nil {
		return Checkpoint{}, err
	}
	if !found {
		return Checkpoint{}, ErrNoCheckpoint
	}
	return Checkpoint{Next: last + 1}, nil
}

// Save stores the offset before Next. For 0 that wraps around to what other
// clients read as -1.
func (s *Server) Save(ctx context.Context, key Key, checkpoint Checkpoint) error {
	if err := s.saving.Acquire(ctx); err != nil {
		return err
	}
	defer s.saving.Release()
	return s.tracker.StoreOffset(ctx, key.Stream, key.Reader, checkpoint.Next-1)
}

// Delete fails with errors.ErrUnsupported.
func (s *Server) Delete(context.Context, Key) error {
	return fmt.Errorf("%w: the broker cannot forget a tracked offset; set it instead", errors.ErrUnsupported)
}
