package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/internal/deadletter"
	"github.com/runnel/runnel/internal/republish"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/wake"
)

// The headers that a parked or rejected copy gains.
const (
	SourceStreamHeader = deadletter.StreamHeader // "runnel-source-stream": the stream or partition
	SourceOffsetHeader = deadletter.OffsetHeader // "runnel-source-offset": an int64
	SourceIndexHeader  = deadletter.IndexHeader  // "runnel-source-index": an int64, unless the Index is 0
	SourceReaderHeader = deadletter.ReaderHeader // "runnel-source-reader": the reader's name, or ""
	CauseHeader        = "runnel-cause"          // the error's text
	// ReplaysHeader is an int64 that counts how often a reader with Parked has failed on it.
	ReplaysHeader = deadletter.ReplaysHeader // "runnel-replays"
)

// deadLetterRequest is a handler's wish to copy messages to another stream, and go on.
type deadLetterRequest struct {
	suffix string
	cause  error
}

const parked, rejected = deadletter.Parked, deadletter.Rejected

// Park returns an error that tells the reader to copy the message to the stream
// STREAM.parked, and to carry on once that is confirmed. It is for messages that
// may work later. If the stream is missing, it is declared with ReaderConfig.DeadLetters.
// A reader with ReaderConfig.Parked delivers the copies.
func Park(cause error) error { return &deadLetterRequest{parked, cause} }

// Reject is Park to STREAM.dlq, for messages that will never work.
func Reject(cause error) error { return &deadLetterRequest{rejected, cause} }

func (e *deadLetterRequest) Error() string {
	if e.cause == nil {
		return "no cause given"
	}
	return e.cause.Error()
}

func (e *deadLetterRequest) Unwrap() error { return e.cause }

// ErrorType names the request in OpenTelemetry's error.type.
func (e *deadLetterRequest) ErrorType() string {
	if e.suffix == parked {
		return "parked"
	}
	return "rejected"
}

// deadLetters holds a reader's producers for those two streams.
type deadLetters struct {
	client         *Client
	source, reader string
	config         StreamConfig
	replays        bool // the reader's messages are parked copies already
	lock           wake.Lock
	producers      map[string]*Producer // nil once closed
}

func newDeadLetters(c *Client, source string, reader ReaderConfig) (*deadLetters, error) {
	if reader.DeadLetters.Partitions != 0 {
		return nil, invalidConfig("DeadLetters cannot have Partitions")
	}
	if err := reader.DeadLetters.validate(source); err != nil {
		return nil, fmt.Errorf("DeadLetters: %w", err)
	}
	return &deadLetters{
		client: c, source: source, reader: reader.Name, config: reader.DeadLetters, replays: reader.Parked,
		lock: wake.NewLock(), producers: map[string]*Producer{},
	}, nil
}

// find returns the partitions of one of the two streams, which it declares if it must.
func (s *deadLetters) find(ctx context.Context, stream string) (partitions []string, super bool, err error) {
	partitions, super, err = s.client.partitions(ctx, stream)
	missing, configured := errors.Is(err, ErrStreamNotFound), s.config != StreamConfig{}
	if !missing && (err != nil || !configured) {
		return partitions, super, err
	}
	err = s.client.declare(ctx, stream, s.config)
	switch {
	case err == nil && missing && configured:
		s.client.warnOfGrowth(stream, s.config)
	case errors.Is(err, ErrConflict):
		s.client.warnOnce("runnel: the stream exists with other settings than ReaderConfig.DeadLetters, and keeps them; "+
			"a policy can change its retention", stream)
	case err != nil && missing:
		return nil, false, err
	}
	return s.client.partitions(ctx, stream)
}

func (s *deadLetters) stream(suffix string) string {
	return streamname.WithSuffix(s.client.transport, s.source, suffix)
}

func (s *deadLetters) producer(ctx context.Context, suffix string) (*Producer, error) {
	if err := s.lock.Acquire(ctx); err != nil {
		return nil, err
	}
	defer s.lock.Release()
	if s.producers == nil {
		return nil, ErrClosed
	}
	if p := s.producers[suffix]; p != nil {
		if p.life.Err() == nil {
			return p, nil
		}
		_ = p.closeWithin(0) // its failure has been returned
	}
	if _, _, err := s.find(ctx, s.stream(suffix)); err != nil {
		return nil, err
	}
	p, err := s.client.openProducer(ctx, s.stream(suffix), ProducerConfig{Split: true})
	if err != nil {
		return nil, err
	}
	s.producers[suffix] = p
	return p, nil
}

// close follows the end of the handlers' contexts. A copy that is still
// unconfirmed belongs to an unhandled message, and need not be waited for.
func (s *deadLetters) close() {
	_ = s.lock.Acquire(context.Background()) // cannot fail
	defer s.lock.Release()
	for _, p := range s.producers {
		_ = p.closeWithin(0)
	}
	s.producers = nil
}

// copyOf returns the copy of a message from a stream or partition.
func (s *deadLetters) copyOf(m *Message, stream string, request *deadLetterRequest) Message {
	origin := map[string]any{CauseHeader: republish.Text(request.Error(), 1024)}
	if s.replays { // it keeps its first origin
		for _, key := range []string{SourceStreamHeader, SourceOffsetHeader, SourceIndexHeader, SourceReaderHeader} {
			if value, has := m.Headers[key]; has {
				origin[key] = value
			}
		}
		replays, _ := m.Headers[ReplaysHeader].(int64)
		origin[ReplaysHeader] = replays + 1
		return republish.DeadLetter(*m, origin)
	}
	origin[SourceStreamHeader], origin[SourceOffsetHeader], origin[SourceReaderHeader] = stream, int64(m.Offset), s.reader
	origin[SourceIndexHeader] = int64(m.Index)
	copied := republish.DeadLetter(*m, origin)
	if m.Index == 0 { // also one from when it was parked before
		delete(copied.Headers, SourceIndexHeader)
	}
	return copied
}

// publish returns once the copies of messages from a stream or partition are confirmed.
func (s *deadLetters) publish(ctx context.Context, request *deadLetterRequest, stream string, batch []*Message) error {
	copies := make([]Message, len(batch))
	for i, m := range batch {
		copies[i] = s.copyOf(m, stream, request)
	}
	var producer *Producer
	err := retry.Forever(ctx, func() (err error) {
		producer, err = s.producer(ctx, request.suffix)
		return err
	})
	if err == nil {
		err = producer.Publish(ctx, copies...)
	}
	if err != nil {
		return fmt.Errorf("%w, and the copy to %q failed: %w", request, s.stream(request.suffix), err)
	}
	return nil
}
