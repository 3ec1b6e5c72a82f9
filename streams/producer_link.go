package streams

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sequence"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// historyInterval bounds how much foreign traffic a search for the producer's
// last message has to cross.
const historyInterval = 10 * time.Second

// writer carries a producer's messages to one stream or partition. One goroutine
// writes its batches and restores its link, and a second takes the confirms.
type writer struct {
	producer *Producer
	stream   string
	history  *sequence.History // nil unless the producer deduplicates
	newBatch func() transport.Batch
	work     wake.Signal

	link        transport.Publisher
	reconnector retry.Reconnector
	// linked is set while the link is up. Only then may the record be written.
	linked atomic.Bool

	batchQueue
}

func newWriter(p *Producer, stream string) *writer {
	w := &writer{producer: p, stream: stream, work: wake.NewSignal()}
	w.reconnector.Log = p.client.log.With("role", "producer", "stream", stream)
	if p.stamp != "" {
		w.history = sequence.New(p.client.transport, stream, p.stamp, p.config.Name != "")
	}
	return w
}

// connect opens the link, and then runs prepare while that holds the name's lock.
func (w *writer) connect(ctx context.Context, prepare func() error) error {
	p := w.producer
	link, err := p.client.transport.OpenPublisher(ctx, transport.PublisherConfig{
		Stream: w.stream, Name: p.stamp, Pack: p.config.Pack, Compression: p.config.Compression, Owner: p.owner,
	})
	if err != nil {
		return err
	}
	if w.history != nil {
		if err := prepare(); err != nil {
			link.Close()
			return err
		}
	}
	w.link = link
	w.linked.Store(true)
	return nil
}

func (w *writer) start(ctx context.Context) error {
	err := retry.Call(ctx, func() error {
		return w.connect(ctx, func() (err error) {
			w.stored, err = w.history.Open(ctx)
			return err
		})
	})
	if err == nil {
		w.queued, w.newBatch = w.stored, w.link.NewBatch
	}
	return err
}

func (w *writer) release() {
	if w.link != nil {
		w.link.Close()
	}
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
	var confirms sync.WaitGroup
	confirms.Go(func() {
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
	confirms.Wait()
	return context.Cause(ctx)
}

func (w *writer) write(ctx context.Context) error {
	published := w.producer.client.hooks.Published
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
		if err := w.link.Send(ctx, batch); err != nil {
			return err
		}
	}
}

func (w *writer) reconnect(ctx context.Context, cause error) error {
	stored, written := w.rewind()
	// Where a lock guards the name, someone else may have held it meanwhile.
	_, tracked := transport.Find[transport.SequenceTracker](w.producer.client.transport)
	search := written > stored || w.producer.config.Name != "" && !tracked
	err := w.reconnector.Restore(ctx, cause, func() error {
		return w.connect(ctx, func() error {
			if !search {
				return nil
			}
			return retry.WhileUnreadable(func() error {
				found, err := w.history.Resume(ctx, stored)
				stored = max(stored, found)
				if stored > written {
					return fmt.Errorf("%w %q, and stored up to sequence %d", ErrNameTaken, w.producer.stamp, stored)
				}
				return err
			})
		})
	})
	if err != nil {
		return err
	}
	if stored > 0 {
		w.settleThrough(stored)
	}
	p := w.producer
	p.mu.Lock()
	p.stats.Reconnects++
	p.mu.Unlock()
	if hook := p.client.hooks.Reconnected; hook != nil {
		hook(Reconnect{Stream: w.stream, Name: p.config.Name, Producer: true})
	}
	return nil
}

func (w *writer) recordSequence() {
	life := w.producer.life
	for wake.Sleep(life, historyInterval) == nil {
		if !w.linked.Load() {
			continue
		}
		if err := w.history.Advance(life, w.sequences); err != nil && life.Err() == nil {
			w.reconnector.Log.Debug("runnel: could not advance the sequence record", "error", err)
		}
	}
}
