package streams

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/wake"
)

// errLoopEnded is the caller leaving a Messages loop.
var errLoopEnded = errors.New("the loop ended")

// Run calls handler for each message. A message is handled when it returns nil.
// It may also return Park or Reject; for other errors see ReaderConfig.Retries
// and OnFailure. Calls for one partition never overlap, and those for different
// partitions do.
//
// Run returns nil at Until or when the reader is closed, and the error of ctx if
// that ends. It waits for running handlers, whose context ends with ctx. So to
// stop without interrupting a handler, close the reader instead of ending ctx.
func (r *Reader) Run(ctx context.Context, handler func(ctx context.Context, m *Message) error) error {
	handlerCtx, cancel := wake.Either(ctx, r.grace)
	defer cancel()
	return r.run(ctx, func(stop context.Context, d *dispatcher) error { return d.handleEach(handlerCtx, stop, handler) })
}

// RunBatches is Run for several messages of one partition at a time. A batch is
// handled, retried, parked or left unhandled as a whole.
func (r *Reader) RunBatches(ctx context.Context, limits BatchConfig, handler func(ctx context.Context, batch []*Message) error) error {
	limits, err := limits.withDefaults()
	if err != nil {
		return during("read", r.stream, err)
	}
	handlerCtx, cancel := wake.Either(ctx, r.grace)
	defer cancel()
	return r.run(ctx, func(stop context.Context, d *dispatcher) error {
		return d.handleBatch(handlerCtx, stop, limits, handler)
	})
}

// Messages returns the messages for a range loop. One counts as handled when the
// loop asks for the next, so after a break or a panic it is not.
//
// The loop ends without an error at Until, or when the reader is closed. An
// error, such as that of ctx, is the last thing yielded.
func (r *Reader) Messages(ctx context.Context) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		// A partition that has messages waits while the caller's goroutine takes them.
		type offer struct {
			stop context.Context
			*dispatcher
		}
		var (
			offers = make(chan offer)
			taken  = make(chan error)
			result error
		)
		go func() {
			defer close(offers)
			result = r.run(ctx, func(stop context.Context, d *dispatcher) error {
				if err := d.Await(stop, r.config.ReuseBuffers); err != nil {
					return err
				}
				select {
				case offers <- offer{stop, d}:
					return <-taken
				case <-stop.Done():
					return nil
				}
			})
		}()

		taking := false
		defer func() { // also after a panic in the loop's body
			if taking {
				taken <- errLoopEnded
				for range offers {
					taken <- errLoopEnded
				}
			}
		}()
		for o := range offers {
			taking = true
			more := o.Each(o.stop, func(m *Message) bool { return yield(m, nil) })
			if !more {
				return
			}
			taking = false
			taken <- nil
		}
		if result != nil {
			yield(nil, result)
		}
	}
}

// step handles some of a partition's messages. It stops between two once stop has
// ended, and returns cursor.ErrAtStop at the reader's end.
type step func(stop context.Context, d *dispatcher) error

// run drives every partition on a goroutine of its own, until all are at their
// end, one fails, ctx ends or the reader is closed.
func (r *Reader) run(ctx context.Context, step step) error {
	previous, runDone, err := r.beginRun()
	if err != nil {
		return err
	}
	defer r.endRun()

	stop, halt := wake.Either(r.reporting(ctx), r.life)
	defer halt()

	var (
		handling, leaving sync.WaitGroup
		first             sync.Once
		failure           error
	)
	balancing, endBalancing := context.WithCancel(stop)
	// A hand-over left from the last run must end before this one joins again.
	if wake.Await(stop, previous) == nil {
		var balancer *group.Balancer
		if r.config.SingleActive {
			balancer = r.newBalancer()
			leaving.Go(func() { balancer.Run(balancing) })
			leaving.Go(func() { r.watchElection(balancing) })
		}
		for _, d := range r.dispatchers {
			// A member of a group calls done before its last hand-over, which may be slow.
			var once sync.Once
			done := func(err error) {
				once.Do(func() {
					if err != nil && !errors.Is(err, cursor.ErrAtStop) {
						first.Do(func() { failure = during("read", d.Stream(), err) })
						halt()
					}
					handling.Done()
				})
			}
			handling.Add(1)
			leaving.Go(func() {
				if r.config.SingleActive {
					done(r.runInGroup(stop, d, balancer.Seat(d.Stream()), step, done))
				} else {
					done(d.consume(stop, step))
				}
			})
		}
	}
	go func() {
		<-previous
		leaving.Wait()
		close(runDone)
	}()
	handling.Wait()
	endBalancing()
	_ = wake.Await(ctx, runDone) // or else Close or the next run does
	return r.runResult(ctx, failure)
}

// runResult picks the reason for the end of a run. A partition can trip over a
// shutdown before it learns of it, so its failure counts only without one.
func (r *Reader) runResult(ctx context.Context, failure error) error {
	switch cause := context.Cause(r.life); {
	case errors.As(failure, new(*HandlerError)) && !errors.Is(failure, ErrFenced):
		r.noteError(failure) // another run may get past it
		return failure
	case errors.Is(cause, ErrClosed), errors.Is(failure, errLoopEnded):
		return nil
	case cause != nil:
		return cause
	case failure == nil || ctx.Err() != nil && !errors.Is(failure, ErrFenced):
		return ctx.Err()
	}
	r.failOn(failure)
	return failure
}

func (r *Reader) beginRun() (previous, runDone chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.life); err != nil {
		return nil, nil, during("read", r.stream, err)
	}
	if r.running {
		return nil, nil, during("read", r.stream, ErrRunning)
	}
	previous, r.runDone, r.running = r.runDone, make(chan struct{}), true
	return previous, r.runDone, nil
}

func (r *Reader) endRun() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = false
}
