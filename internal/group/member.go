// Package group keeps a reader's place in a consumer group, in which an election
// makes one member active for each partition.
package group

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/runnel/runnel/internal/retry"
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
}

// Serve does the work of one term as the active member. Its context ends when the
// term does, and the next member waits until it returns, unless lost reports that
// the link to the group has broken. Any error leaves the group.
type Serve func(term context.Context, lost func() bool) error

// Run stands for election and serves each term, until ctx ends, serve fails or
// the group cannot be joined. It joins again after a broken link.
func (m *Membership) Run(ctx context.Context, serve Serve) error {
	var member transport.Member
	join := func() (err error) {
		member, err = m.Elector.Join(ctx, m.Config)
		return err
	}
	err := join()
	for {
		if errors.Is(err, transport.ErrUnavailable) || errors.Is(err, ErrRejoin) {
			err = m.Reconnector.Restore(ctx, err, join)
		}
		if err != nil {
			return err
		}
		var failure error
		for err == nil && failure == nil {
			var revoked <-chan struct{}
			if revoked, err = member.Await(ctx); err == nil {
				failure = serveTerm(ctx, member, revoked, serve)
				err = ctx.Err()
			}
		}
		member.Close()
		if errors.Is(failure, ErrRejoin) {
			err = cmp.Or(err, failure)
		} else if failure != nil {
			return failure
		}
	}
}

func serveTerm(ctx context.Context, member transport.Member, revoked <-chan struct{}, serve Serve) error {
	term, endTerm := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer endTerm()
	watcher.Go(func() {
		_ = wake.Await(term, revoked)
		endTerm()
	})
	return serve(term, func() bool { return member.Err() != nil })
}
