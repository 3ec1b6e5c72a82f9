package streams

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
)

// prepareGroup makes what cannot work fail now, not at the first election.
func (r *Reader) prepareGroup(ctx context.Context) error {
	t := r.client.transport
	if _, elects := transport.Find[transport.Elector](t); !elects {
		return fmt.Errorf("%w: the %s transport has no single active consumer", errors.ErrUnsupported, t.Name())
	}
	err := retry.Call(ctx, func() error {
		_, _, err := r.dispatchers[0].Keeper().Load(ctx)
		return err
	})
	if err != nil {
		return err
	}
	guard, err := group.Guard(ctx, t, r.stream, r.config.Name, r.owner)
	if err != nil {
		return err
	}
	r.workers.Go(func() { r.failOn(during("read", r.stream, guard.Renew(r.life, r.log.With("stream", r.stream)))) })
	return nil
}

// runInGroup reads a partition whenever this member is elected, until stop ends or
// the reading does. It calls done as soon as no more handlers will run.
func (r *Reader) runInGroup(stop context.Context, d *dispatcher, step step, done func(error)) error {
	elector, _ := transport.Find[transport.Elector](r.client.transport)
	membership := group.Membership{Elector: elector, Reconnector: r.reconnector(d.Stream()), Config: transport.MemberConfig{
		Stream: d.Stream(), Group: r.config.Name, Witness: group.Stream(r.stream, r.config.Name), Owner: r.owner,
	}}
	if r.super {
		membership.Config.SuperStream = r.stream
	}
	err := membership.Run(stop, func(term context.Context, lost func() bool) error {
		if err := retry.Forever(term, func() error { return d.Activate(term) }); err != nil {
			return unlessEnded(term, err)
		}
		r.announce(d.Stream(), true)
		err := r.serveTerm(term, d, step)
		if err != nil || stop.Err() != nil {
			done(err)
		}
		r.handOver(d, lost)
		return err
	})
	return unlessEnded(stop, err)
}

func (r *Reader) serveTerm(term context.Context, d *dispatcher, step step) error {
	var saves sync.WaitGroup
	defer saves.Wait()
	saving, cancel := context.WithCancel(term)
	defer cancel()
	saves.Go(func() { r.failOn(during("read", d.Stream(), d.SaveOnTime(saving))) })
	return d.consume(term, step)
}

// handOver saves the checkpoint while the partition is still this member's. Once
// the link is lost, a successor may be ahead, and a save would set it back. The
// member then keeps its place, in case it is elected again.
func (r *Reader) handOver(d *dispatcher, lost func() bool) {
	ctx, cancel := context.WithTimeout(r.grace, r.client.closeTimeout)
	defer cancel()
	err := retry.Call(ctx, func() error {
		if lost() {
			return nil
		}
		return d.Save(ctx)
	})
	if err != nil {
		r.mu.Lock()
		r.lastErr = err
		if errors.Is(context.Cause(r.life), ErrClosed) {
			r.handOverErr = err
		}
		r.mu.Unlock()
		r.log.Warn("runnel: handing over without saving the checkpoint", "stream", d.Stream(), "error", err)
	}
	r.announce(d.Stream(), false)

	ctx, cancel = context.WithTimeout(r.grace, cleanupTimeout)
	defer cancel()
	if err := d.Deactivate(ctx, lost()); err != nil {
		r.noteError(err)
	}
}

func (r *Reader) announce(stream string, active bool) {
	r.log.Info("runnel: the reader's role changed", "stream", stream, "active", active)
	if tell := r.config.OnActive; tell != nil {
		tell(stream, active)
	}
}
