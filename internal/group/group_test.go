package group

import (
	"context"
	"errors"
	"log/slog"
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
