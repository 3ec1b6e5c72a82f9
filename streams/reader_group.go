package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/partition"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// prepareGroup makes what cannot work fail now, not at the first election.
func (r *Reader) prepareGroup(ctx context.Context) error {
	t := r.client.transport
	if _, elects := transport.Find[transport.Elector](t); !elects {
		return fmt.Errorf("%w: the %s transport has no single active consumer", errors.ErrUnsupported, t.Name())
	}
	err := retry.Call(ctx, func() error {
		_, _, err := r.dispatchers[0].Keeper().Load(ctx, false)
		return err
	})
	if err != nil {
		return err
	}
	r.guard, err = group.Guard(ctx, t, r.stream, r.config.Name, r.owner)
	if err != nil {
		return err
	}
	r.workers.Go(func() { r.failOn(during("read", r.stream, r.guard.Renew(r.life, r.log.With("stream", r.stream)))) })
	return nil
}

// newBalancer returns the balancer for one run of a member.
func (r *Reader) newBalancer() *group.Balancer {
	return group.NewBalancer(group.BalancerConfig{
		Transport: r.client.transport, Stream: r.stream, Group: r.config.Name, Partitions: r.partitions,
		Member: r.owner, Log: r.log.With("stream", r.stream),
	})
}

// watchElection reports a member that has no partition at all. It has a voice of its own,
// so that its long wait hides no other.
func (r *Reader) watchElection(ctx context.Context) {
	waiting.Watch(r.reporting(ctx), "a turn in the group, as a standby", func() bool { return r.active.Load() == 0 })
}

// runInGroup reads a partition whenever this member is elected, until stop ends or
// the reading does. It calls done as soon as no more handlers will run.
func (r *Reader) runInGroup(stop context.Context, d *dispatcher, seat *group.Seat, consume consumer, done func(error)) error {
	elector, _ := transport.Find[transport.Elector](r.client.transport)
	membership := group.Membership{Elector: elector, Seat: seat, Reconnector: r.reconnector(d.Stream()), Config: transport.MemberConfig{
		Stream: d.Stream(), Group: r.config.Name, Witness: group.Stream(r.stream, r.config.Name), Owner: r.owner,
	}}
	if r.super {
		membership.Config.SuperStream = r.stream
	}
	err := membership.Run(stop, func(term context.Context, lost func() bool) error {
		err := retry.Forever(term, func() error {
			// An election on this transport says nothing about the other.
			if err := r.guard.Check(term); err != nil {
				return err
			}
			return d.Activate(term)
		})
		if err != nil {
			return r.rejoinIfFenced(unlessEnded(term, err))
		}
		d.lost = lost
		r.announce(d.Stream(), true)
		err = r.serveTerm(term, d, consume)
		if err == nil && errors.Is(context.Cause(term), group.ErrMoving) {
			// Even shares are not worth a repeat, so a move waits for the store.
			err = unlessEnded(stop, retry.Forever(stop, func() error { return saveUnless(stop, d, lost) }))
		}
		err = r.rejoinIfFenced(err)
		fenced := errors.Is(err, group.ErrRejoin)
		if !fenced && (err != nil || stop.Err() != nil) {
			done(err)
		}
		r.handOver(d, func() bool { return fenced || lost() })
		return err
	})
	return unlessEnded(stop, err)
}

func (r *Reader) serveTerm(term context.Context, d *dispatcher, consume consumer) error {
	term, endTerm := context.WithCancel(term)
	var (
		saves   sync.WaitGroup
		saveErr error
	)
	saves.Go(func() {
		saveErr = d.SaveOnTime(term)
		if saveErr != nil {
			endTerm()
		}
	})
	err := consume(term, d)
	endTerm()
	saves.Wait()
	return cmp.Or(err, saveErr)
}

// rejoinIfFenced keeps a member in its group when a successor has claimed a
// partition, or an operator has moved the checkpoint. A store without claims cannot
// settle who is right, so there the member stops.
func (r *Reader) rejoinIfFenced(err error) error {
	if _, claims := r.config.Store.(offsets.Claimer); claims && errors.Is(err, ErrFenced) {
		return fmt.Errorf("%w: %w", group.ErrRejoin, err)
	}
	return err
}

// handOver saves the checkpoint while the partition is still this member's. Once
// the link is lost, a successor may be ahead, and a save would set it back. The
// member then keeps its place, in case it is elected again.
func (r *Reader) handOver(d *dispatcher, lost func() bool) {
	ctx, cancel := context.WithTimeout(r.grace, r.client.closeTimeout)
	defer cancel()
	if !lost() {
		partition.PassFiltered(ctx, d.Partition) // needs the link, which alone knows that it kept up
	}
	d.Disconnect()
	err := retry.Call(ctx, func() error { return saveUnless(ctx, d, lost) })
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

func saveUnless(ctx context.Context, d *dispatcher, lost func() bool) error {
	if lost() {
		return nil
	}
	return d.Save(ctx)
}

func (r *Reader) announce(stream string, active bool) {
	if active {
		r.active.Add(1)
	} else {
		r.active.Add(-1)
	}
	r.log.Info("runnel: the reader's role changed", "stream", stream, "active", active)
	if tell := r.config.OnActive; tell != nil {
		tell(stream, active)
	}
}
