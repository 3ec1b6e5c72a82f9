package streams

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/deadletter"
	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/partition"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/split"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// Reader delivers the messages of a stream or super stream, in order within each
// partition. Readers are independent of each other.
//
// Use one of Messages, Run and RunBatches at a time. After one returns, another
// carries on from the first unhandled message. The other methods are safe for
// concurrent use.
type Reader struct {
	client      *Client
	stream      string
	super       bool
	partitions  []string // all of the stream's, whether or not they are read
	config      ReaderConfig
	owner       string // of its links
	log         *slog.Logger
	dispatchers []*dispatcher // one for each partition
	byStream    map[string]*dispatcher
	shared      *shared
	ends        wake.Shared[[]uint64] // of the partitions, for WaitCaughtUp
	guard       *group.TransportGuard // nil unless it is in a group

	// Each goroutine has one owner, who ends its context:
	//
	//	owner                context     goroutines
	//	the Reader, Close    life        timed saves; in a group, the group's record
	//	a run                stop        one for each partition, which calls the handler,
	//	                                 in a group the balancer, and one that closes runDone after those
	//	a term in a group    term        timed saves, and the wait for revocation
	//	a partition, Pause   period      with Concurrency, the handlers and one that fetches
	//	Partition.Consume    its own     the cursor's watchdog
	//
	// Each context ends with the one above it. Messages puts the run itself on a
	// goroutine, and the loop's body stays on the caller's. An owner also waits for
	// its goroutines, with two exceptions: a run whose context has ended leaves a slow
	// hand-over to the next run or Close, and Close gives up on a call that is stuck.
	//
	// Handlers, Commit and hand-overs run under grace, which outlasts life until
	// Close has waited long enough.
	life, grace context.Context
	endLife     context.CancelCauseFunc
	endGrace    context.CancelFunc
	workers     sync.WaitGroup
	close       sync.Once
	closeErr    error
	onClose     func()

	assembling            atomic.Int64 // bytes of incomplete split messages
	active                atomic.Int64 // partitions that a member of a group holds
	reconnects, abandoned atomic.Uint64

	// Locks are taken in this order. The first three are held across I/O:
	//
	//	1. a checkpoint.Keeper's, also while CommitWith calls save; or that of deadLetters
	//	2. the store's, if it has one
	//	3. a sidestream.Cell's
	//	4. any one of the others: mu, control's, a Progress's, a Tracker's, a Cursor's
	mu      sync.Mutex
	running bool
	// runDone is closed when the last run has saved and left its partitions.
	runDone chan struct{}
	lastErr error
	// handOverErr is a failure of the hand-over that Close brought about.
	handOverErr error
}

// NewReader opens a reader on a stream that exists. Its start and end are fixed
// by the time it returns, or for a single active reader when it becomes active.
func (c *Client) NewReader(ctx context.Context, stream string, config ReaderConfig) (*Reader, error) {
	r, err := c.openReader(c.reporting(ctx, stream), stream, config)
	if err == nil {
		err = c.register(c.readers, r)
	}
	if err != nil {
		return nil, during("open a reader on", stream, err)
	}
	return r, nil
}

func (c *Client) openReader(ctx context.Context, stream string, config ReaderConfig) (*Reader, error) {
	partitions, super, err := c.partitions(ctx, stream)
	if err != nil {
		return nil, err
	}
	deadLetters, err := newDeadLetters(c, stream, config)
	if err == nil && config.Parked {
		stream = deadLetters.stream(parked)
		partitions, super, err = deadLetters.find(ctx, stream)
	}
	if err != nil {
		return nil, err
	}
	if config, err = config.withDefaults(super); err != nil {
		return nil, err
	}
	chosen, err := config.choose(partitions)
	if err != nil {
		return nil, err
	}
	const leastBuffer = 256 << 10
	config.BufferBytes = max(config.BufferBytes/len(chosen), min(config.BufferBytes, leastBuffer))
	if config.Name != "" {
		config.Store = c.storeOrDefault(config.Store)
	}
	r := &Reader{
		client: c, stream: stream, config: config, super: super, partitions: partitions, owner: rand.Text(),
		log:      c.log.With("role", "reader", "reader", config.Name),
		byStream: map[string]*dispatcher{}, runDone: make(chan struct{}),
	}
	r.shared = &shared{
		config: &r.config, hooks: &c.hooks, deadLetters: deadLetters, slots: make(chan struct{}, config.Concurrency),
		gate: c.gate, onError: r.noteError, log: r.log,
	}
	close(r.runDone)
	r.life, r.endLife = context.WithCancelCause(r.reporting(context.Background()))
	r.grace, r.endGrace = context.WithCancel(r.reporting(context.Background()))
	for _, name := range chosen {
		d := r.newDispatcher(name)
		r.dispatchers, r.byStream[name] = append(r.dispatchers, d), d
	}
	if err := r.start(ctx); err != nil {
		_ = r.closeWithin(0) // nothing was handled, so nothing is lost
		return nil, err
	}
	if hook := c.hooks.ReaderOpened; hook != nil {
		r.onClose = hook(r)
	}
	return r, nil
}

func (r *Reader) reporting(ctx context.Context) context.Context {
	return waiting.WithLog(ctx, r.log, "stream", r.stream)
}

func (c *Client) storeOrDefault(store offsets.Store) offsets.Store {
	if store == nil {
		store = offsets.NewStream(c.transport)
	}
	return offsets.Fencing(store)
}

// newDispatcher wires the parts for one partition.
func (r *Reader) newDispatcher(stream string) *dispatcher {
	config, log := &r.config, r.log.With("stream", stream)
	d := &dispatcher{shared: r.shared, crashes: newTracker(config), lost: func() bool { return false }}
	stages := partition.Config{
		Cursor: cursor.Config{
			Transport: r.client.transport,
			Link: transport.SubscriptionConfig{
				Stream: stream, Prefetch: config.Prefetch, BufferBytes: config.BufferBytes,
				Filters: config.Filters, MatchUnfiltered: config.MatchUnfiltered, StoredAt: config.StoredAt, Owner: r.owner,
			},
			From: config.From.at, Until: config.Until.at, Selects: config.selector(),
			SkipExpired: config.SkipExpired, Reconnector: r.reconnector(stream),
		},
		Split: split.Limits{MaxBytes: config.AssemblyBytes, Held: &r.assembling, Timeout: config.AbandonAfter, OnAbandoned: func(a split.Abandoned) {
			r.abandoned.Add(1)
			log.Warn("runnel: abandoned a split message", "offset", a.Offset, "received", a.Received, "size", a.Size, "reason", a.Reason)
			if config.OnAbandoned != nil {
				config.OnAbandoned(Abandoned(a))
			}
		}},
		Store: config.Store, Name: config.Name,
		Manual: config.ManualCommit, CommitEvery: config.CommitEvery, CommitInterval: config.CommitInterval,
		Crashes: d.crashes, Log: log, OnError: r.noteError,
	}
	if config.Parked {
		stages.Skips = deadletter.NotFor(config.Name)
	}
	if d.hooks.Handled != nil {
		stages.OnHandled = d.report
	}
	d.Partition = partition.New(stages)
	return d
}

func (r *Reader) reconnector(stream string) retry.Reconnector {
	return retry.Reconnector{Log: r.log.With("stream", stream), OnError: r.noteError, OnRestored: func() {
		r.reconnects.Add(1)
		if hook := r.client.hooks.Reconnected; hook != nil {
			hook(Reconnect{Stream: stream, Name: r.config.Name})
		}
	}}
}

func (r *Reader) start(ctx context.Context) error {
	if r.config.SingleActive {
		return r.prepareGroup(ctx)
	}
	err := retry.Each(ctx, len(r.dispatchers), func(ctx context.Context, i int) error { return r.dispatchers[i].Activate(ctx) })
	if err != nil {
		return err
	}
	for _, d := range r.dispatchers {
		r.workers.Go(func() { r.failOn(during("read", d.Stream(), d.SaveOnTime(r.life))) })
	}
	return nil
}

// failOn stops the reader for good, if there is an error.
func (r *Reader) failOn(err error) {
	if err == nil {
		return
	}
	if r.life.Err() == nil {
		r.log.Error("runnel: the reader stopped", "stream", r.stream, "error", err)
	}
	r.noteError(err)
	r.endLife(err)
}

func (r *Reader) noteError(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastErr = err
}

// Commit marks a delivered message, and all before it in its partition, as
// handled, and saves the checkpoint.
func (r *Reader) Commit(ctx context.Context, m *Message) error {
	err := r.checkCommit(m)
	if err == nil {
		ctx, cancel := wake.Either(r.reporting(ctx), r.grace)
		defer cancel()
		err = r.byStream[m.Stream].Keeper().Commit(ctx, m)
	}
	return during("commit in", m.Stream, err)
}

// CommitWith is Commit for a store that can save inside the caller's own
// transaction, which makes a projection exactly-once. The function save must
// make the move and commit the transaction; sqlstore's SaveTx does the first.
// It is called at most once, and its error is returned. Use it with
// ManualCommit.
func (r *Reader) CommitWith(ctx context.Context, m *Message, save func(context.Context, offsets.Move) error) error {
	err := r.checkCommit(m)
	if err == nil {
		err = r.byStream[m.Stream].Keeper().CommitWith(r.reporting(ctx), m, save)
	}
	return during("commit in", m.Stream, err)
}

func (r *Reader) checkCommit(m *Message) error {
	switch {
	case r.config.Name == "":
		return invalidConfig("a reader without a Name has no checkpoint")
	case r.config.Concurrency > 0:
		return errCommitWithConcurrency
	case r.grace.Err() != nil:
		return ErrClosed
	case r.byStream[m.Stream] == nil:
		return invalidConfig("this reader has not delivered offset %d", m.Offset)
	}
	return nil
}

// Close stops the reader, lets running handlers finish and saves the checkpoint,
// within the client's time limit for closing. Handlers get four fifths of that
// time, and then their contexts end. So a handler, or the body of a Messages
// loop, that calls Close waits for itself: it should return instead.
func (r *Reader) Close() error { return r.closeWithin(r.client.closeTimeout) }

// saveShare keeps a fifth of the time for closing for the last save.
const saveShare = 5

func (r *Reader) closeWithin(limit time.Duration) error {
	r.close.Do(func() {
		defer r.client.unregister(r)
		ctx, cancel := context.WithTimeout(r.reporting(context.Background()), limit)
		defer cancel()
		r.closeErr = during("close the reader of", r.stream, r.shutDown(ctx, limit-limit/saveShare))
		if r.onClose != nil {
			r.onClose()
		}
	})
	return r.closeErr
}

func (r *Reader) shutDown(ctx context.Context, handlerTime time.Duration) error {
	r.mu.Lock()
	r.endLife(ErrClosed)
	runDone := r.runDone
	r.mu.Unlock()

	handlers, cancel := context.WithTimeout(ctx, handlerTime)
	defer cancel()
	running := waiting.For(ctx, "a handler or hand-over to finish")
	late := wake.Await(handlers, runDone)
	running.End()
	if late != nil {
		late = fmt.Errorf("a handler or hand-over was still running after %v: %w", handlerTime.Round(time.Millisecond), late)
	}
	r.endGrace()

	fenced := errors.Is(context.Cause(r.life), ErrFenced)
	if late == nil && !fenced {
		r.passFiltered(ctx)
	}
	failures := make([]error, len(r.dispatchers))
	_ = wake.ForEach(ctx, len(r.dispatchers), func(ctx context.Context, i int) error {
		failures[i] = r.dispatchers[i].Close(ctx, !fenced)
		return nil // the other partitions are saved all the same
	})
	r.shared.deadLetters.close()
	// Only a store that ignores its context can hold the workers up.
	wake.AwaitExit(&r.workers)
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(append(failures, late, r.handOverErr)...)
}

func (r *Reader) passFiltered(ctx context.Context) {
	partitions := make([]*partition.Partition, len(r.dispatchers))
	for i, d := range r.dispatchers {
		partitions[i] = d.Partition
	}
	partition.PassFiltered(ctx, partitions...)
}
