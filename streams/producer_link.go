package streams

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/bundle"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sequence"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// writer carries a producer's messages to one stream or partition. One goroutine
// writes its batches and restores its link, and a second takes the confirms.
type writer struct {
	producer *Producer
	stream   string
	history  *sequence.History // nil unless the producer deduplicates
	openedAt uint64            // the last sequence of earlier runs
	newBatch func() transport.Batch
	work     wake.Signal

	link        transport.Publisher
	pinger      transport.Pinger // of the backend's link, or nil
	sizer       transport.Sizer  // likewise
	reconnector retry.Reconnector
	// linked is set while the link is up. Only then may the record be written.
	linked atomic.Bool
	// Without Exclusive: shared is set while the record is another producer's, and
	// locked when the link has got the name's lock since.
	shared, locked atomic.Bool

	batchQueue
}

func newWriter(p *Producer, stream string) *writer {
	w := &writer{producer: p, stream: stream, work: wake.NewSignal()}
	w.reconnector.Log = p.client.log.With("role", "producer", "stream", stream)
	if p.stamp != "" {
		w.history = sequence.New(p.client.transport, stream, p.stamp, p.config.Name != "")
		w.history.Compressed = p.config.Compression != NoCompression && !p.config.Bundle
	}
	return w
}

// openLink opens the link, unless there is one, and waits for an exclusive name.
func (w *writer) openLink(ctx context.Context) error {
	if w.link != nil {
		return nil
	}
	p := w.producer
	config := transport.PublisherConfig{Stream: w.stream, Name: p.stamp, Owner: p.owner}
	if !p.config.Bundle {
		config.Pack, config.Compression = p.config.Pack, p.config.Compression
	}
	link, err := p.client.transport.OpenPublisher(ctx, config)
	if err != nil {
		return err
	}
	if err := w.lockName(ctx, link); err != nil {
		link.Close()
		return err
	}
	w.pinger, _ = link.(transport.Pinger)
	w.sizer, _ = link.(transport.Sizer)
	if p.config.Bundle {
		link = bundle.NewPublisher(link, p.config.Compression)
	}
	w.link = link
	return nil
}

// connect opens the link, and then runs prepare while that holds the name's lock.
func (w *writer) connect(ctx context.Context, prepare func() error) error {
	err := w.openLink(ctx)
	if err == nil && w.history != nil {
		err = prepare()
	}
	if err != nil {
		w.disconnect()
	}
	w.linked.Store(err == nil)
	return err
}

func (w *writer) disconnect() {
	if w.link != nil {
		w.link.Close()
		w.link = nil
	}
}

// start keeps the link, and so its lock, while the record is out of reach.
func (w *writer) start(ctx context.Context) error {
	err := retry.Call(ctx, func() error {
		err := w.openLink(ctx)
		if err == nil && w.history != nil {
			w.stored, err = w.openHistory(ctx)
		}
		return err
	})
	w.linked.Store(err == nil)
	if err == nil {
		w.openedAt, w.queued, w.newBatch = w.stored, w.stored, w.link.NewBatch
	}
	return err
}

func (w *writer) release() {
	w.disconnect()
	if w.history != nil {
		w.history.Close()
	}
}

func (w *writer) run() {
	p := w.producer
	var recorder sync.WaitGroup
	if w.history != nil {
		recorder.Go(w.recordSequence)
	}
	for p.life.Err() == nil {
		err := w.serve(p.life)
		if p.life.Err() == nil && errors.Is(err, ErrUnavailable) {
			err = w.reconnect(p.life, err)
		}
		if p.life.Err() == nil && err != nil {
			_ = p.fail(err) // callers get it from the producer
		}
	}
	w.abandon()
	recorder.Wait()
	w.release()
}

// serve writes batches until the link breaks, and closes it.
func (w *writer) serve(life context.Context) error {
	ctx, broke := context.WithCancelCause(life)
	opened := time.Now()
	var helpers sync.WaitGroup
	helpers.Go(func() { w.queueForName(ctx) })
	helpers.Go(func() {
		for {
			// Not under ctx: confirms that came before a failed write still count.
			n, err := w.link.Confirmed(life)
			if err != nil {
				broke(err)
				return
			}
			w.reconnector.Reset()
			w.settle(n)
		}
	})
	broke(w.write(ctx))
	w.linked.Store(false)
	w.link.Close()
	helpers.Wait()
	w.link = nil
	return w.unlessHopeless(opened, context.Cause(ctx))
}

func (w *writer) write(ctx context.Context) error {
	published := w.producer.client.hooks.Published
	if err := w.learnSizeLimit(ctx); err != nil {
		return err
	}
	for {
		batch, fresh := w.take()
		if batch == nil {
			if err := w.work.Wait(ctx); err != nil {
				return err
			}
			continue
		}
		if published != nil && fresh > 0 {
			published(Sending{Stream: w.stream, Messages: fresh})
		}
		if err := w.link.Send(ctx, batch); errors.Is(err, ErrBrokerLimit) {
			w.awaitEarlier(ctx)
			return err
		} else if err != nil {
			return err
		}
	}
}

func (w *writer) reconnect(ctx context.Context, cause error) error {
	confirmed, written := w.rewind()
	stored := confirmed
	p := w.producer
	err := w.reconnector.Restore(ctx, cause, func() error {
		return w.connect(ctx, func() error {
			// Someone else may have held the name meanwhile.
			if p.exclusive {
				if err := w.history.Verify(ctx); err != nil {
					return err
				}
			}
			if written == confirmed {
				return nil
			}
			err := retry.WhileUnreadable(func() error {
				found, err := w.history.Resume(ctx, stored)
				stored = max(stored, found)
				if stored > written {
					return fmt.Errorf("%w %q, and stored up to sequence %d", ErrNameTaken, p.stamp, stored)
				}
				return err
			})
			if err == nil && p.exclusive && stored > confirmed {
				// The messages found are a successor's if the lock was lost during the search.
				err = w.history.Verify(ctx)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	if stored > 0 {
		w.settleThrough(stored)
	}
	p.mu.Lock()
	p.stats.Reconnects++
	p.mu.Unlock()
	if hook := p.client.hooks.Reconnected; hook != nil {
		hook(Reconnect{Stream: w.stream, Name: p.config.Name, Producer: true})
	}
	return nil
}
