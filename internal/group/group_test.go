package group

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

var discard = slog.New(slog.DiscardHandler)

func membership(backend *memory.Transport) *Membership {
	return &Membership{
		Elector: backend, Config: transport.MemberConfig{Stream: "s", Group: "g"}, Reconnector: retry.Reconnector{Log: discard},
		Seat: NewBalancer(BalancerConfig{Transport: backend, Partitions: []string{"s"}}).Seat("s"),
	}
}

func TestAStandbyServesOnlyAfterTheActiveMemberHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, start := streamtest.New(t), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		go func() {
			assert.ErrorIs(t, membership(backend).Run(ctx, func(term context.Context, _ func() bool) error {
				<-term.Done()
				time.Sleep(time.Second) // the hand-over
				return nil
			}), context.DeadlineExceeded)
		}()
		synctest.Wait()
		leave := errors.New("leave")
		assert.Equal(t, leave, membership(backend).Run(t.Context(), func(context.Context, func() bool) error { return leave }))
		assert.Equal(t, time.Minute+time.Second, time.Since(start))
	})
}

func TestABrokenLinkEndsTheTermAndTheMemberJoinsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := streamtest.New(t)
		ctx, cancel := context.WithCancel(t.Context())
		var losses []bool
		err := membership(backend).Run(ctx, func(term context.Context, lost func() bool) error {
			[]func(){backend.Cut, cancel}[len(losses)]()
			<-term.Done()
			losses = append(losses, lost())
			return nil
		})
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []bool{true, false}, losses)
	})
}

type renamed struct{ transport.Transport }

func (renamed) Name() string { return "other" }

func TestAGroupChangesItsTransportOnlyAfterItHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := streamtest.New(t)
		first, err := Guard(t.Context(), backend, "s", "g", "first")
		require.NoError(t, err)
		running, stop := context.WithCancel(t.Context())
		go func() { assert.NoError(t, first.Renew(running, discard)) }()
		_, err = Guard(t.Context(), renamed{backend}, "s", "g", "second")
		assert.ErrorIs(t, err, ErrMixed)

		stop()
		_, err = Guard(t.Context(), renamed{backend}, "s", "g", "second")
		require.NoError(t, err)
		assert.ErrorIs(t, first.Renew(t.Context(), discard), ErrMixed, "a member that was only cut off learns of it")
	})
}

// slowEnds counts the look-ups of a stream's end, each of which takes a second.
type slowEnds struct {
	transport.Transport
	count atomic.Int64
}

func (s *slowEnds) End(ctx context.Context, stream string) (transport.End, error) {
	s.count.Add(1)
	time.Sleep(time.Second)
	return s.Transport.End(ctx, stream)
}

func TestPartitionsThatAreWonTogetherShareACheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &slowEnds{Transport: streamtest.New(t)}
		guard, err := Guard(t.Context(), backend, "s", "g", "first")
		require.NoError(t, err)
		defer guard.cell.Close()
		backend.count.Store(0)
		var checks sync.WaitGroup
		for range 200 {
			checks.Go(func() { assert.NoError(t, guard.Check(t.Context())) })
			synctest.Wait()
		}
		checks.Wait()
		assert.EqualValues(t, 2, backend.count.Load(), "the first, and one for all that came during it")
	})
}

// deafOnce never answers the first join.
type deafOnce struct {
	transport.Elector
	asked bool
}

func (d *deafOnce) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	if !d.asked {
		d.asked = true
		<-ctx.Done()
	}
	return d.Elector.Join(ctx, config)
}

func TestAJoinThatGetsNoAnswerIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*joinTimeout)
		defer cancel()
		m, served := membership(streamtest.New(t)), errors.New("served")
		m.Elector = &deafOnce{Elector: m.Elector}
		assert.Equal(t, served, m.Run(ctx, func(context.Context, func() bool) error { return served }))
	})
}
