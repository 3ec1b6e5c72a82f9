package streams

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// advanceInterval bounds how much foreign traffic a search for the producer's
	// last message has to cross.
	advanceInterval = 10 * time.Second
	// pollInterval is how soon a producer that is sending, or waits to reconnect,
	// learns that another has taken its name.
	pollInterval = time.Second
	// nameInUse is ample for the broker to grant a lock that is free.
	nameInUse = time.Second
)

var errLockLost = errors.New("the name's lock was lost")

// startWriters gives all locks up and waits for the name again if one is lost meanwhile.
func (p *Producer) startWriters(ctx context.Context) error {
	for pace := (retry.Backoff{}); ; {
		err := pace.Wait(ctx)
		if err == nil {
			err = p.awaitName(ctx)
		}
		if err == nil {
			err = p.startUnderFirstLock(ctx)
		}
		if !errors.Is(err, errLockLost) {
			return err
		}
		for _, w := range p.writers {
			w.disconnect()
		}
	}
}

// startUnderFirstLock stops waiting for the other locks if the first is lost, since its
// next holder waits for them too.
func (p *Producer) startUnderFirstLock(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopWatching := wake.Go(ctx, func(ctx context.Context) {
		for p.exclusive && wake.Sleep(ctx, pollInterval) == nil {
			if err := p.writers[0].checkLock(ctx); errors.Is(err, errLockLost) {
				cancel(err)
			}
		}
	})
	err := wake.ForEach(ctx, len(p.writers), func(ctx context.Context, i int) error { return p.writers[i].start(ctx) })
	stopWatching()
	if errors.Is(context.Cause(ctx), errLockLost) {
		return errLockLost
	}
	return err
}

// awaitName takes the first partition's lock before the others are asked for, so that
// two producers cannot each hold some and wait for the rest.
func (p *Producer) awaitName(ctx context.Context) error {
	if !p.exclusive {
		return nil
	}
	open := func() error { return p.writers[0].openLink(ctx) }
	if p.config.Exclusive { // a standby outlasts an outage
		return retry.Forever(ctx, open)
	}
	return retry.Call(ctx, open)
}

// lockName waits for the lock, if the producer asked for it. Where the broker does not
// deduplicate, the link has it already.
func (w *writer) lockName(ctx context.Context, link transport.Publisher) error {
	p := w.producer
	locker, locks := link.(transport.Locker)
	switch {
	case !p.config.Exclusive, !locks && !p.tracked:
		return nil
	case !locks:
		return fmt.Errorf("%w: the %s transport cannot make a producer exclusive", errors.ErrUnsupported, p.client.transport.Name())
	}
	defer waiting.ForName(ctx, p.stamp).End()
	err := locker.Lock(ctx)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("waiting for the lock of producer %q, which another may hold: %w", p.stamp, err)
	}
	return err
}

// checkLock asks the broker, since a producer that was paused cannot tell by itself.
func (w *writer) checkLock(ctx context.Context) error {
	if !w.producer.exclusive || w.pinger == nil {
		return nil
	}
	err := w.pinger.Ping(ctx)
	if errors.Is(err, ErrUnavailable) {
		return errLockLost
	}
	return err
}

// optionalLock returns the link's lock if the producer has a name, and goes on without
// the lock. It still queues for it, so that each producer knows of the other.
func (w *writer) optionalLock() (transport.Locker, bool) {
	locker, locks := w.link.(transport.Locker)
	return locker, locks && w.producer.config.Name != "" && !w.producer.exclusive
}

func (w *writer) openHistory(ctx context.Context) (uint64, error) {
	locker, optional := w.optionalLock()
	if !optional {
		return w.history.Open(ctx, w.checkLock)
	}
	if !w.producer.warnedOfName.Load() {
		soon, cancel := context.WithTimeout(ctx, nameInUse)
		defer cancel()
		err := locker.Lock(soon)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return w.history.Open(ctx, w.checkLock)
		}
	}
	w.shareName()
	return w.history.Share(ctx)
}

func (w *writer) queueForName(ctx context.Context) {
	if locker, optional := w.optionalLock(); optional {
		err := locker.Lock(ctx)
		w.locked.Store(err == nil)
	}
}

func (w *writer) shareName() {
	p := w.producer
	w.locked.Store(false)
	w.shared.Store(true)
	warned := p.warnedOfName.Swap(true)
	if !warned {
		p.client.log.Warn("runnel: the producer's name is in use, so the broker may confirm and discard messages; "+
			"set ProducerConfig.Exclusive to wait for the name", "stream", p.stream, "name", p.stamp)
	}
}

// recordSequence keeps the name's record current, and watches it for a successor.
func (w *writer) recordSequence() {
	p := w.producer
	polled := w.openedAt
	advanceAt := time.Now()
	if p.tracked {
		advanceAt = advanceAt.Add(advanceInterval)
	}
	for pause := time.Duration(0); wake.Sleep(p.life, pause) == nil; pause = pollInterval {
		queued, confirmed := w.sequences()
		linked := w.linked.Load()
		var err error
		switch {
		case linked && queued > polled && w.shared.Load() && w.locked.Load(): // the other has gone
			_, err = w.history.Open(p.life, w.checkLock)
			w.shared.Store(err != nil)
		case linked && !time.Now().Before(advanceAt):
			err = w.history.CheckBroker(p.life, w.sequences)
			if err == nil {
				err = w.history.Advance(p.life, w.sequences)
			}
			advanceAt = time.Now().Add(advanceInterval)
		case p.config.Name != "" && (queued > polled || !linked && p.exclusive):
			err = w.history.Poll(p.life)
			if err == nil && linked {
				err = w.history.CheckBroker(p.life, w.sequences)
			}
			polled = confirmed
		}
		err = w.ifSuperseded(p.life, err)
		if err != nil && p.life.Err() == nil {
			w.reconnector.Log.Debug("runnel: could not advance the sequence record", "error", err)
		}
	}
}

// ifSuperseded acts on ErrNameTaken: an exclusive producer stops, and any other adds
// what it has stored to its successor's record. Other errors pass through.
func (w *writer) ifSuperseded(ctx context.Context, err error) error {
	switch {
	case !errors.Is(err, ErrNameTaken):
		return err
	case w.producer.exclusive:
		return w.producer.fail(err)
	case !w.shared.Load():
		w.shareName()
	}
	_, confirmed := w.sequences()
	return w.history.Raise(ctx, confirmed)
}

// finishHistories spares the next run a search. Without it that run is slower to
// start, and still right. So it fails only if an exclusive producer has lost its name.
func (p *Producer) finishHistories(ctx context.Context) error {
	if p.config.Name == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	err := retry.Each(ctx, len(p.writers), func(ctx context.Context, i int) error {
		w := p.writers[i]
		if !w.linked.Load() {
			return nil
		}
		err := w.history.CheckBroker(ctx, w.sequences)
		if err == nil {
			_, stored := w.sequences()
			err = w.history.Finish(ctx, stored)
		}
		return w.ifSuperseded(ctx, err)
	})
	if errors.Is(err, ErrNameTaken) {
		return err
	}
	if err != nil {
		p.client.log.Warn("runnel: the producer could not record its last sequence", "stream", p.stream, "error", err)
	}
	return nil
}
