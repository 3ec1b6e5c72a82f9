// Package transfer sends stored messages on to another stream exactly once, for the
// commands copy and redrive. Both are pipes.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/runnel/runnel/internal/republish"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

// A message that is sent on has the pipe's Producer and Sequence, and its own in these headers.
const (
	producerHeader = "runnel-source-producer"
	sequenceHeader = "runnel-source-sequence"
)

// End is a stream or super stream on some broker.
type End struct {
	Client *streams.Client
	Stream string
}

func (e End) partitions(ctx context.Context) ([]string, error) {
	partitions, err := superstream.Bound(ctx, e.Client.Transport(), e.Stream)
	return superstream.Distinct(partitions), err
}

// Config is what a copy and a redrive have in common.
type Config struct {
	From, To End
	// Store keeps the place in the source, and is nil for the default one.
	Store       offsets.Store
	SkipExpired bool
	// Producer needs only the settings for bundles, packing and compression.
	Producer streams.ProducerConfig
	// DropForeign leaves out the headers that a producer has no room for, instead of stopping.
	DropForeign bool
	// Notef tells the user something.
	Notef func(format string, args ...any)
}

func (c Config) store() offsets.Store {
	if c.Store == nil {
		return offsets.NewStream(c.From.Client.Transport())
	}
	return c.Store
}

// Counts is what has been done so far.
type Counts struct {
	// Stored messages are confirmed. Trimmed ones have lost headers to DropForeign.
	Stored, Trimmed atomic.Uint64
}

// run pipes the messages that skips leaves, which may be nil.
func (c Config) run(ctx context.Context, source pipe.Source, sink pipe.Sink, counts *Counts, skips func(*streams.Message) bool) error {
	source.Client, source.Config.Store, source.Config.SkipExpired = c.From.Client, c.Store, c.SkipExpired
	source.Config.From, source.Config.ReuseBuffers = streams.First(), true
	sink.Client, sink.Stream, sink.Config = c.To.Client, c.To.Stream, c.Producer
	sink.Config.Split, sink.Config.OnResult = true, func(r streams.Result) {
		if r.Err == nil {
			counts.Stored.Add(uint64(r.Messages))
		}
	}
	err := pipe.Run(ctx, source, sink, func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
		if skips != nil && skips(in) {
			return nil, nil
		}
		out := withOwnStamp(*in)
		if c.DropForeign && !fits(out) {
			out = republish.DeadLetter(out, nil)
			counts.Trimmed.Add(1)
		}
		return []streams.Message{out}, nil
	})
	if failure, failed := errors.AsType[*streams.HandlerError](err); failed && errors.Is(err, streams.ErrInvalidMessage) {
		return fmt.Errorf("stopped at offset %d of %q: %w", failure.Offset, failure.Stream, failure.Err)
	}
	return err
}

func fits(m streams.Message) bool {
	m.Body, m.Sequence = nil, 0
	return m.Validate() == nil
}

// withOwnStamp keeps the Producer and Sequence that the pipe replaces, unless they are an
// earlier copy's.
func withOwnStamp(m streams.Message) streams.Message {
	if m.Producer == "" && m.Sequence == 0 || isCopyProducer(m.Producer) {
		return m
	}
	headers := make(map[string]any, len(m.Headers)+2)
	maps.Copy(headers, m.Headers)
	delete(headers, producerHeader)
	if m.Producer != "" {
		headers[producerHeader] = m.Producer
	}
	headers[sequenceHeader] = int64(m.Sequence)
	m.Headers = headers
	return m
}

// refusal is an error in the user's terms, which is of a kind without quoting that.
type refusal struct {
	kind error
	text string
}

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }
