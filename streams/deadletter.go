package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/internal/republish"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/wake"
)

// The headers that a parked or rejected copy gains.
const (
	SourceStreamHeader = "runnel-source-stream" // the stream or partition
	SourceOffsetHeader = "runnel-source-offset" // an int64
	SourceIndexHeader  = "runnel-source-index"  // an int64, unless the Index is 0
	SourceReaderHeader = "runnel-source-reader" // the reader's name, or ""
	CauseHeader        = "runnel-cause"         // the error's text
)

// deadLetterRequest is a handler's wish to copy messages to another stream, and go on.
type deadLetterRequest struct {
	suffix string
	cause  error
}

const parked, rejected = ".parked", ".dlq"

// Park returns an error that tells the reader to copy the message to the stream
// STREAM.parked, and to carry on once that is confirmed. It is for messages that
// may work later. The stream is declared, without limits, if it is missing.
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
	client    *Client
	source    string
	lock      wake.Lock
	producers map[string]*Producer // nil once closed
}

func newDeadLetters(c *Client, source string) *deadLetters {
	return &deadLetters{client: c, source: source, lock: wake.NewLock(), producers: map[string]*Producer{}}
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
	stream, config := s.stream(suffix), ProducerConfig{Split: true}
	p, err := s.client.openProducer(ctx, stream, config)
	if errors.Is(err, ErrStreamNotFound) {
		err = s.client.declare(ctx, stream, StreamConfig{})
		if err == nil {
			p, err = s.client.openProducer(ctx, stream, config)
		}
	}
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

// publish copies a batch, and counts it in the tally of its partition and reader.
func (s *deadLetters) publish(ctx context.Context, request *deadLetterRequest, batch []*Message, tally *Tally) error {
	copies := make([]Message, len(batch))
	for i, m := range batch {
		origin := map[string]any{
			SourceStreamHeader: tally.Stream, SourceOffsetHeader: int64(m.Offset),
			SourceReaderHeader: tally.Reader, CauseHeader: republish.Text(request.Error(), 1024),
		}
		if m.Index > 0 {
			origin[SourceIndexHeader] = int64(m.Index)
		}
		copies[i] = republish.DeadLetter(*m, origin)
		if m.Index == 0 { // it may have one from when it was parked before
			delete(copies[i].Headers, SourceIndexHeader)
		}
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
	if request.suffix == parked {
		tally.Parked += len(batch)
	} else {
		tally.Rejected += len(batch)
	}
	return nil
}
