// Package group keeps a reader's place in a consumer group, in which an election
// makes one member active for each partition, and evens out the members' shares.
package group

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// ErrRejoin, from Serve, makes a member leave and stand for election again.
var ErrRejoin = errors.New("the partition is no longer this member's")

// Membership is one reader's part in the election for one partition.
type Membership struct {
	Elector     transport.Elector
	Config      transport.MemberConfig
	Reconnector retry.Reconnector
	Seat        *Seat

	lateJoins int // in a row
}

// Serve does the work of one term as the active member. Its context ends when the
// term does, and the next member waits until it returns, unless lost reports that
// the link to the group has broken. Any error leaves the group.
type Serve func(term context.Context, lost func() bool) error

// Run stands for election and serves each term, until ctx ends, serve fails or
// the group cannot be joined. It joins again after a broken link, and after it has
// left for the sake of even shares.
func (m *Membership) Run(ctx context.Context, serve Serve) error {
	m.Seat.begin()
	defer m.Seat.end()
	var member transport.Member
	join := func() (err error) {
		defer waiting.For(ctx, "the broker to admit the member to its group").End()
		member, err = m.joinInTime(ctx)
		return err
	}
	err := join()
	for {
		if errors.Is(err, transport.ErrUnavailable) || errors.Is(err, ErrRejoin) {
			m.Seat.lose(ctx)
			err = m.Reconnector.Restore(ctx, err, join)
		}
		if err != nil {
			return err
		}
		var failure error
		for err == nil && failure == nil {
			var revoked <-chan struct{}
			if revoked, err = m.standBy(ctx, member); err == nil {
				failure = m.serveTerm(ctx, member, revoked, serve)
				err = ctx.Err()
			}
		}
		if errors.Is(failure, ErrRejoin) || errors.Is(failure, ErrMoving) {
			err, failure = cmp.Or(err, failure), nil
		}
		moving := errors.Is(err, ErrMoving)
		if moving {
			m.Seat.awaitExit(ctx)
		}
		member.Close()
		if failure != nil {
			return failure
		}
		if moving {
			m.Seat.awaitTurn(ctx)
			err = join()
		}
	}
}

func (m *Membership) standBy(ctx context.Context, member transport.Member) (revoked <-chan struct{}, err error) {
	ctx, cancel := m.Seat.enter(ctx, standby)
	defer cancel(nil)
	revoked, err = member.Await(ctx)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), ErrMoving) {
		return nil, ErrMoving
	}
	return revoked, err
}

func (m *Membership) serveTerm(ctx context.Context, member transport.Member, revoked <-chan struct{}, serve Serve) (err error) {
	term, endTerm := m.Seat.enter(ctx, active)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer endTerm(nil)
	watcher.Go(func() {
		if wake.Await(term, revoked) == nil && member.Err() == nil {
			m.Seat.revoke()
		}
		endTerm(nil)
	})
	m.Seat.awaitOthers(term)
	if term.Err() == nil {
		err = serve(term, func() bool { return member.Err() != nil })
	}
	if err == nil && errors.Is(context.Cause(term), ErrMoving) {
		return ErrMoving
	}
	return err
}
