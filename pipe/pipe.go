// Package pipe reads a stream, transforms each message, and publishes the results to
// another stream exactly once.
//
// Each output gets a sequence that follows from its input's place in the source, and a
// named producer skips those that are stored already. The checkpoint is saved only after
// the outputs before it are confirmed. So whatever a crash makes the pipe read again, it
// stores nothing twice and leaves nothing out.
//
// That holds if a step gives the same outputs each time it sees an input. If it does not,
// the sink may get outputs from either call for that input, and other inputs are not
// affected. Over AMQP to a cluster, the broker can still store a message twice.
package pipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// Source is the stream or super stream that a pipe reads.
type Source struct {
	Client *streams.Client
	Stream string
	// Config needs a Name, which is the pipe's. It must not have ManualCommit, and its Store
	// must keep whole checkpoints, as all but offsets.Server do.
	Config streams.ReaderConfig
}

// Sink is the stream or super stream that a pipe publishes to. It may be on another broker.
type Sink struct {
	Client *streams.Client
	Stream string
	// Config has no Name, as the pipe names a producer for each partition of the source.
	Config streams.ProducerConfig
	// Partition, if set, names the partition of Stream that gets an input's outputs, whatever
	// their Key. It must give the same answer each time it sees an input. An error stops the
	// pipe, unless it is ErrInvalidMessage, which counts as a failure of the step.
	Partition func(ctx context.Context, in *streams.Message) (string, error)
}

// Step returns the outputs for one input: none, one or up to MaxOutputs. The pipe sets
// their Sequence. For a super stream each needs a Key, unless Sink.Partition is set. A step
// fails as a reader's handler does, and so does one with an output that cannot be published.
// None of its outputs is then stored. A step may set its input's fields, but must copy the
// Body or the Headers before it changes their content.
type Step func(ctx context.Context, in *streams.Message) ([]streams.Message, error)

// keepingInput lets a step turn its input into an output. The pipe needs the input's place
// afterwards, and a retry or a parked copy needs all of it.
func (s Step) keepingInput(ctx context.Context, in *streams.Message) ([]streams.Message, error) {
	original := *in
	defer func() { *in = original }()
	return s(ctx, in)
}

// MaxOutputs is the most that a step may return for one input.
const MaxOutputs = 4000

// ErrTooManyOutputs is the failure of a step that returned more than MaxOutputs.
var ErrTooManyOutputs = errors.New("too many outputs")

// Run runs a pipe. It returns nil at the source's Until or when the source's client is
// closed, and the error of ctx if that ends. It then waits for the outputs' confirms and
// saves its place, so ending ctx is a clean stop.
//
// If the checkpoint was set or deleted since the last run, Run reads from there and stores
// those outputs anew.
func Run(ctx context.Context, source Source, sink Sink, step Step) error {
	if err := check(source, sink, step); err != nil {
		return fmt.Errorf("pipe from %q to %q: %w", source.Stream, sink.Stream, err)
	}
	// The producers open with the first output, which may be long in coming.
	if _, err := sink.Client.Extents(ctx, sink.Stream); err != nil && !errors.Is(err, streams.ErrUnreadable) {
		return err
	}
	for {
		err := runOnce(ctx, source, sink, step)
		// A member that was cut off may have lost outputs, or its producer's name to its
		// successor. It starts again from the checkpoint.
		cutOff := errors.Is(err, errOutputsInDoubt) || errors.Is(err, streams.ErrNameTaken)
		if !source.Config.SingleActive || !cutOff || ctx.Err() != nil {
			return err
		}
	}
}

func check(source Source, sink Sink, step Step) error {
	var fault string
	switch {
	case source.Client == nil || sink.Client == nil || step == nil:
		fault = "it needs a Client at both ends, and a step"
	case source.Config.Name == "":
		fault = "the source needs a Name"
	case source.Config.ManualCommit:
		fault = "the source must not have ManualCommit"
	case sink.Config.Name != "" || sink.Config.Deduplicate:
		fault = "the sink must have neither Name nor Deduplicate, as the pipe names its producers"
	case source.Client == sink.Client && source.Stream == sink.Stream:
		fault = "it would read its own outputs"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", streams.ErrInvalidConfig, fault)
}

func runOnce(ctx context.Context, source Source, sink Sink, step Step) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	config := source.Config
	store := newStore(cmp.Or[offsets.Store](config.Store, offsets.NewStream(source.Client.Transport())), sink)
	config.Store = store
	reader, err := source.Client.NewReader(ctx, source.Stream, config)
	if err != nil {
		return err
	}
	err = streams.RunInOrder(running, reader, step.keepingInput, func(ctx context.Context, in *streams.Message, outputs []streams.Message) error {
		if len(outputs) > MaxOutputs {
			return fmt.Errorf("%w: the step returned %d, and the limit is %d", ErrTooManyOutputs, len(outputs), MaxOutputs)
		}
		outlet := store.outlet(in.Stream)
		err := outlet.send(ctx, in, outputs)
		if err == nil && outlet.began && config.Concurrency == 0 {
			// Until a save has passed this input, the generation lasts only as long as it does.
			_ = reader.Commit(ctx, in) // a failure that matters also ends the next save
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, streams.ErrInvalidMessage) {
			stop(err) // the input is not to blame, so it must not reach the failure policy
		}
		return err
	})
	if running.Err() != nil && ctx.Err() == nil {
		err = context.Cause(running)
	}
	if closeErr := reader.Close(); closeErr != nil && !errors.Is(closeErr, err) {
		return errors.Join(err, closeErr)
	}
	return err
}
