package streams

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/keyed"
	"github.com/runnel/runnel/internal/wake"
)

// These are the caller leaving a Messages loop.
var (
	errLoopEnded    = errors.New("the loop ended")
	errLoopPanicked = fmt.Errorf("%w in a panic", errLoopEnded)
)

// Run calls handler for each message. A message is handled when it returns nil.
// It may also return Park or Reject; for other errors see ReaderConfig.Retries
// and OnFailure. Calls for different partitions overlap, and those for one partition
// only with ReaderConfig.Concurrency.
//
// Run returns nil at Until or when the reader is closed, and the error of ctx if
// that ends. It waits for running handlers, whose context ends with ctx. So to
// stop without interrupting a handler, close the reader instead of ending ctx.
func (r *Reader) Run(ctx context.Context, handler func(ctx context.Context, m *Message) error) error {
	return r.run(ctx, r.eachMessage(handler, func(ctx context.Context, m *Message) (func(context.Context, *Message) error, int, error) {
		return nil, 0, handler(ctx, m)
	}))
}

// RunInOrder is Run for results that must keep their order in spite of Concurrency. It
// calls prepare as Run calls a handler, and then emit with the result: for one message of
// a partition at a time, in the partition's order. A message is handled when emit returns
// nil, so prepare may be called again for a result that a stop kept from emit. Both can
// fail as a handler does. Results that are messages, bytes or strings wait for their turn
// only up to ReaderConfig.BufferBytes. Others are limited by their number alone.
func RunInOrder[T any](ctx context.Context, r *Reader,
	prepare func(ctx context.Context, m *Message) (T, error), emit func(ctx context.Context, m *Message, result T) error,
) error {
	both := func(ctx context.Context, m *Message) error {
		result, err := prepare(ctx, m)
		if err != nil {
			return err
		}
		return emit(ctx, m, result)
	}
	return r.run(ctx, r.eachMessage(both, func(ctx context.Context, m *Message) (handler, int, error) {
		result, err := prepare(ctx, m)
		return func(ctx context.Context, m *Message) error { return emit(ctx, m, result) }, resultBytes(result), err
	}))
}

// eachMessage takes the same handler in two forms, and uses the second with Concurrency.
func (r *Reader) eachMessage(whole handler, staged stagedHandler) work {
	oneByOne := func(ctx, stop context.Context, d *dispatcher, limit int) error {
		return d.handleEach(ctx, stop, limit, whole)
	}
	if r.config.Concurrency == 0 {
		return work{step: oneByOne, reuse: r.config.ReuseBuffers}
	}
	return work{alone: oneByOne, reach: keyed.MaxUnfinished + r.config.Concurrency, step: func(ctx, stop context.Context, d *dispatcher, limit int) error {
		return d.handleConcurrently(ctx, stop, limit, staged)
	}}
}

// RunBatches is Run for several messages of one partition at a time. A batch is
// handled, retried, parked or left unhandled as a whole, unless the handler names the
// messages that failed with FailMessage.
func (r *Reader) RunBatches(ctx context.Context, limits BatchConfig, handler func(ctx context.Context, batch []*Message) error) error {
	limits, err := limits.withDefaults()
	if err != nil {
		return during("read", r.stream, err)
	}
	return r.run(ctx, work{reach: limits.MaxMessages, step: func(ctx, stop context.Context, d *dispatcher, limit int) error {
		limits := limits
		limits.MaxMessages = min(limits.MaxMessages, limit)
		return d.handleBatch(ctx, stop, limits, handler)
	}})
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
			limit int
		}
		var (
			offers = make(chan offer)
			taken  = make(chan error)
			result error
		)
		go func() {
			defer close(offers)
			result = r.run(ctx, work{reuse: r.config.ReuseBuffers, step: func(_, stop context.Context, d *dispatcher, limit int) error {
				select {
				case offers <- offer{stop, d, limit}:
					return <-taken
				case <-stop.Done():
					return nil
				}
			}})
		}()

		var leaving error // set while a partition waits for the loop's body
		defer func() {
			if leaving != nil {
				taken <- leaving
				for range offers {
					taken <- errLoopEnded
				}
			}
		}()
		for o := range offers {
			leaving = errLoopPanicked
			if more := o.Each(o.stop, o.limit, func(m *Message) bool { return yield(m, nil) }); !more {
				leaving = errLoopEnded
				return
			}
			leaving = nil
			taken <- nil
		}
		if result != nil {
			yield(nil, result)
		}
	}
}

// consumer reads a partition until stop ends, as dispatcher.consume does.
type consumer func(stop context.Context, d *dispatcher) error

func (r *Reader) run(ctx context.Context, w work) error {
	if r.config.Concurrency > 0 && w.alone == nil {
		return during("read", r.stream, invalidConfig("Concurrency works with Run, and not with Messages or RunBatches"))
	}
	handlers, cancel := wake.Either(ctx, r.grace)
	defer cancel()
	for {
		err := r.drive(ctx, func(stop context.Context, d *dispatcher) error { return d.consume(handlers, stop, w) })
		// A seek may have moved a partition that was at its end.
		moved := slices.ContainsFunc(r.dispatchers, func(d *dispatcher) bool { return d.Active() && d.HasTarget() })
		if errors.Is(err, errLoopEnded) {
			return nil
		}
		if err != nil || !moved || r.life.Err() != nil {
			return err
		}
	}
}

// drive consumes every partition on a goroutine of its own, until all are at their
// end, one fails, ctx ends or the reader is closed.
func (r *Reader) drive(ctx context.Context, consume consumer) error {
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
					done(r.runInGroup(stop, d, balancer.Seat(d.Stream()), consume, done))
				} else {
					done(consume(stop, d))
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
	case errors.Is(cause, ErrClosed):
		return nil
	case errors.Is(failure, errLoopEnded):
		return failure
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
