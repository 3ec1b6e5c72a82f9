package retention_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

func starts() map[string]streams.Position {
	return map[string]streams.Position{
		"Next": streams.Next(), "Tail": streams.Tail(3), "At": streams.At(time.Now().Add(-time.Second)),
		"First": streams.First(), "Last": streams.Last(),
	}
}

func TestALossAfterAStartOnAnEmptyStreamIsReported(t *testing.T) {
	t.Parallel()
	for name, from := range starts() {
		t.Run(name, func(t *testing.T) {
			on(t, bothProtocols, func(s *scene, u *user) {
				// One reader is cut off, and one is stopped.
				cutOff := s.user(u.backend)
				running := cutOff.start(streams.ReaderConfig{From: from})
				u.start(named(from)).stop()
				cutOff.disconnect()
				s.burst()
				cutOff.proxy.Resume()
				for _, r := range []*run{running, u.start(named(from))} {
					assert.ErrorIs(s, r.deliver("after"), streams.ErrExpired)
					assert.Empty(s, r.delivered())
				}
			})
		})
	}
}

func TestALossAfterSetCheckpointOnAnEmptyStreamIsReported(t *testing.T) {
	on(t, allBackends, func(s *scene, u *user) {
		require.NoError(s, u.client.SetCheckpoint(s.ctx, u.ref(nil), streams.Next()))
		s.burst()
		config := named(streams.Next())
		config.SingleActive = u.backend != "official"
		r := u.start(config)
		require.ErrorIs(s, r.deliver("lost"), streams.ErrExpired)
		r.stop()

		config.SkipExpired = true
		require.NoError(s, u.start(config).deliver("after"))
		assert.EqualValues(s, 1, u.warnings.Load())
	})
}

// A reader that wrongly took the stream for empty has a time for its checkpoint.
func TestRetentionBeforeATimeCheckpointIsNoLoss(t *testing.T) {
	on(t, allBackends, func(s *scene, u *user) {
		s.burst()
		since := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(since))
		s.publish("first", rare, 10)
		config := named(streams.Next())
		config.Store = &offsets.Memory{}
		require.NoError(s, config.Store.Save(s.ctx, offsets.Key{Stream: s.stream, Reader: readerName}, offsets.Checkpoint{Since: since}))
		r := u.start(config)
		require.NoError(s, r.deliver("second"))
		assert.Equal(s, []string{"first", "second"}, r.delivered())
		assert.Zero(s, u.warnings.Load())
	})
}

func TestATrackingEntryBeforeTheFirstMessageIsNoLoss(t *testing.T) {
	on(t, bothProtocols, func(s *scene, u *user) {
		u.start(named(streams.Next())).stop()
		s.track()
		s.publish("first", rare, 10)
		require.NoError(s, u.start(named(streams.Next())).reach("first"))
	})
}

func TestAFilteredReaderOutlivesABurst(t *testing.T) {
	t.Parallel()
	afterwards := map[string]func(*run, streams.ReaderConfig) *run{
		"and goes on": func(r *run, _ streams.ReaderConfig) *run { return r },
		"and catches up": func(r *run, _ streams.ReaderConfig) *run {
			require.NoError(r, r.reader.WaitCaughtUp(r.ctx))
			return r
		},
		"and a restart": func(r *run, config streams.ReaderConfig) *run {
			r.stop()
			return r.start(config)
		},
	}
	for name, then := range afterwards {
		t.Run(name, func(t *testing.T) {
			on(t, allBackends, func(s *scene, u *user) {
				config := named(streams.First(), rare)
				r := u.start(config)
				require.NoError(s, r.deliver("before"))
				s.burst()
				r = then(r, config)
				require.NoError(s, r.deliver("after"))
			})
		})
	}
}

func TestAFilteredGroupOutlivesABurstAndAHandOver(t *testing.T) {
	on(t, bothProtocols, func(s *scene, u *user) {
		config := named(streams.Next(), rare)
		config.SingleActive = true
		r := u.start(config)
		s.burst()
		r.stop()
		require.NoError(s, u.start(config).deliver("after"))
	})
}

func TestAMatchThatFailsAfterABurstComesAgain(t *testing.T) {
	on(t, allBackends, func(s *scene, u *user) {
		config, failure := named(streams.First(), rare), errors.New("the handler failed")
		reader, err := u.client.NewReader(s.ctx, s.stream, config)
		require.NoError(s, err)
		s.burst()
		s.publish("match", rare, 10)
		require.ErrorIs(s, reader.Run(s.ctx, func(context.Context, *streams.Message) error { return failure }), failure)
		require.NoError(s, reader.Close())
		require.NoError(s, u.start(config).reach("match"))
	})
}

func TestAFilteredReaderThatWasCutOffFails(t *testing.T) {
	on(t, bothProtocols, func(s *scene, u *user) {
		r := u.start(named(streams.First(), rare))
		require.NoError(s, r.deliver("before"))
		u.disconnect()
		s.publish("lost", rare, 10)
		s.burst()
		u.proxy.Resume()
		assert.ErrorIs(s, r.deliver("after"), streams.ErrExpired)
		r.stop()
		assert.ErrorIs(s, u.start(named(streams.First(), rare)).reach("after"), streams.ErrExpired)
	})
}

func TestAReaderWithoutCreditFails(t *testing.T) {
	t.Parallel()
	for _, filters := range [][]string{nil, {rare}} {
		t.Run(fmt.Sprint(filters), func(t *testing.T) {
			on(t, allBackends, func(s *scene, u *user) {
				config := named(streams.First(), filters...)
				config.Prefetch = 1
				r := u.start(config)
				unblock := r.block("blocks")
				s.track()
				for range 6 { // more than any backend reads ahead
					s.publish("takes the credit", rare, 10)
				}
				for range 4 { // the broker finishes the segment that it has open
					s.publish("fills the segment", common, burstBytes)
				}
				s.publish("lost", rare, 10)
				s.burst()
				unblock()
				assert.ErrorIs(s, r.deliver("after"), streams.ErrExpired)
			})
		})
	}
}

// The burst is one write, so retention passes the entry almost as it arrives.
func TestAnotherReadersCheckpointIsNoLoss(t *testing.T) {
	on(t, bothProtocols, func(s *scene, u *user) {
		for i := range 300 {
			s.publish(fmt.Sprint(i), rare, 10)
		}
		r := u.start(streams.ReaderConfig{From: streams.First()})
		require.NoError(s, r.reach("299"))
		unblock := r.block("blocks")
		other := s.user("native").start(named(streams.First()))
		require.NoError(s, other.reach("blocks"))
		other.stop()
		burst := make([]streams.Message, 20)
		for i := range burst {
			burst[i].Body = make([]byte, burstBytes)
		}
		require.NoError(s, s.producer.Publish(s.ctx, burst...))
		s.awaitStatistics(302)
		unblock()
		require.NoError(s, r.deliver("after"))
		assert.Len(s, r.delivered(), 322)
	})
}

func TestATrackingEntryIsJudgedAsOfItsArrival(t *testing.T) {
	on(t, allBackends, func(s *scene, u *user) {
		r, want := u.start(streams.ReaderConfig{From: streams.First()}), []string{}
		for i := range 100 { // opens the link's window
			want = append(want, fmt.Sprint(i))
			require.NoError(s, r.deliver(want[i]))
		}
		unblock := r.block("blocks")
		s.track()
		want = append(append(want, "blocks"), s.burst()...)
		unblock()
		require.NoError(s, r.deliver("after"))
		assert.Equal(s, append(want, "after"), r.delivered())
	})
}
