package streams

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/sequence"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// Producer publishes to one stream or super stream. It is safe for concurrent
// use, and keeps the order in which messages were queued for each partition.
//
// It sends what is queued at once, so batches grow with the load and no timer
// delays a message. After a reconnect it sends again what was not confirmed. A
// failure that does not pass stops it, and every later call returns the same
// *ProducerError.
type Producer struct {
	client  *Client
	stream  string
	config  ProducerConfig
	stamp   string // the name on its messages, if it deduplicates
	owner   string
	super   bool
	writers []*writer
	picker  superstream.Picker
	// tracked is set if the broker deduplicates, and exclusive if the producer stops
	// once another has its name.
	tracked, exclusive bool
	warnedOfName       atomic.Bool

	// The producer owns one goroutine for each writer and one that watches them, and ends
	// them with life. A writer's owns its others: for confirms, and for the sequence record.
	life     context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup
	close    sync.Once
	closeErr error

	// mu also guards the writers' queues. It is never held across I/O or a callback,
	// and no other lock is taken under it.
	mu       sync.Mutex
	buffered int
	accepted sequence.Accepted
	// sizeLimit is the most that the broker takes of a split message's part, or 0 until
	// that is known.
	sizeLimit int
	spare     []*entry
	stats     ProducerStats
	closing   bool
	failure   error
	changed   chan struct{} // nil unless someone waits
}

// NewProducer opens a producer on a stream that exists. An Exclusive one first waits
// for its name, for as long as ctx allows.
func (c *Client) NewProducer(ctx context.Context, stream string, config ProducerConfig) (*Producer, error) {
	p, err := c.openProducer(c.reporting(ctx, stream), stream, config)
	if err == nil {
		err = c.register(c.producers, p)
	}
	if err != nil {
		return nil, during("open a producer on", stream, err)
	}
	return p, nil
}

func (c *Client) openProducer(ctx context.Context, stream string, config ProducerConfig) (*Producer, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	partitions, picker, err := c.routing(ctx, stream, config.Route)
	if err != nil {
		return nil, err
	}
	p := &Producer{client: c, stream: stream, config: config, stamp: config.Name, owner: rand.Text(), super: partitions[0] != stream, picker: picker}
	if config.Deduplicate && config.Name == "" {
		p.stamp = "runnel-" + p.owner
	}
	_, p.tracked = transport.Find[transport.SequenceTracker](c.transport)
	p.exclusive = config.Exclusive || config.Name != "" && !p.tracked
	for _, partition := range partitions {
		p.writers = append(p.writers, newWriter(p, partition))
	}
	if err := p.startWriters(ctx); err != nil {
		for _, w := range p.writers {
			w.release()
		}
		return nil, err
	}
	p.askSizeLimit(ctx)
	p.life, p.end = context.WithCancel(c.reporting(context.Background(), stream))
	for _, w := range p.writers {
		p.workers.Go(w.run)
	}
	p.workers.Go(p.watchConfirms)
	return p, nil
}

// watchConfirms reports a broker that keeps the links open, and confirms nothing on one.
// The stream protocol gives no other sign of an alarm.
func (p *Producer) watchConfirms() {
	settled := make([]uint64, len(p.writers))
	waiting.Watch(p.life, "the broker to confirm messages, which it does not during an alarm or without a quorum", func() (stalled bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for i, w := range p.writers {
			inCallback := w.reported < w.settled
			stalled = stalled || w.sent > 0 && w.settled == settled[i] && w.linked.Load() && !inCallback
			settled[i] = w.settled
		}
		return stalled
	})
}

// LastSequence returns the sequence after which a named producer's caller should
// carry on: the last that the name has stored, in this run or an earlier one. In
// a super stream it is the lowest of the partitions' last sequences.
func (p *Producer) LastSequence() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	lowest := p.writers[0].stored
	for _, w := range p.writers {
		lowest = min(lowest, w.stored)
	}
	return lowest
}

// Stats returns the counts so far.
func (p *Producer) Stats() ProducerStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// Flush waits until everything queued so far is confirmed. Otherwise its error
// is a *ProducerError. If ctx ends, only the wait does: delivery goes on.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.awaitConfirms(ctx, p.writers)
	return cmp.Or(p.failure, err)
}

// awaitConfirms waits for the results of what the writers hold now. The lock is
// held.
func (p *Producer) awaitConfirms(ctx context.Context, writers []*writer) (err error) {
	targets := make([]uint64, len(writers))
	for i, w := range writers {
		targets[i] = w.created
	}
	for i, w := range writers {
		for err == nil && w.reported < targets[i] {
			err = p.wait(ctx)
		}
	}
	for i, w := range writers {
		if w.settled < targets[i] {
			if p.failure != nil {
				return p.failure
			}
			return p.account(err)
		}
	}
	return nil // at most a callback is outstanding
}

// wait gives up the lock until the next change.
func (p *Producer) wait(ctx context.Context) error {
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	changed := p.changed
	p.mu.Unlock()
	defer p.mu.Lock()
	return wake.Await(ctx, changed)
}

func (p *Producer) broadcast() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// account adds the state of the messages to cause. The lock is held.
func (p *Producer) account(cause error) *ProducerError {
	e := &ProducerError{Stream: p.stream, Confirmed: p.stats.Confirmed, Err: cause}
	for _, w := range p.writers {
		for _, pending := range w.entries {
			if pending.written.IsZero() {
				e.Unsent += uint64(pending.messages)
			} else {
				e.Unknown += uint64(pending.messages)
			}
		}
	}
	return e
}

// fail stops the producer for good, and returns the first cause.
func (p *Producer) fail(cause error) error {
	p.mu.Lock()
	first := p.failure == nil
	if first {
		failure := p.account(cause)
		failure.Stopped, p.failure = true, failure
		p.broadcast()
		p.end()
	}
	failure := p.failure
	p.mu.Unlock()
	if first && !errors.Is(cause, ErrClosed) {
		p.client.log.Error("runnel: the producer stopped", "error", failure)
	}
	return failure
}

// Close waits for the queued messages to be confirmed, within the client's time
// limit for closing. If some are not, it returns a *ProducerError.
func (p *Producer) Close() error { return p.closeWithin(p.client.closeTimeout) }

func (p *Producer) closeWithin(limit time.Duration) error {
	p.close.Do(func() {
		defer p.client.unregister(p)
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()

		p.mu.Lock()
		p.closing = true
		p.broadcast()
		p.closeErr = p.failure
		if p.closeErr == nil {
			p.closeErr = p.awaitConfirms(ctx, p.writers)
		}
		p.mu.Unlock()

		if p.closeErr != nil {
			p.closeErr = p.fail(fmt.Errorf("%w after %v: %w", ErrClosed, limit.Round(time.Millisecond), context.DeadlineExceeded))
		} else {
			p.closeErr = p.finishHistories(ctx)
			p.end()
		}
		// Only a callback that blocks can hold the writers up.
		wake.AwaitExit(&p.workers)
	})
	return p.closeErr
}
