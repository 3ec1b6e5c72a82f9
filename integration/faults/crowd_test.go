package faults_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/streams"
)

func TestCrowdThroughARestartWithCloseRacingCuts(t *testing.T) { crowdTrial(t, 1, 8) }

func crowdTrial(t *testing.T, restarts, races int) {
	defer goleak.VerifyNone(t, append(onlyServers(), goleak.IgnoreCurrent())...)
	t.Run("restart", func(t *testing.T) {
		var crowds []*crowd
		for _, p := range protocols {
			crowds = append(crowds, newCrowd(t, p, newStream(t), patience))
		}
		for range restarts {
			for _, c := range crowds {
				c.awaitProgress(t)
			}
			require.NoError(t, broker.Nodes[0].Restart(limited(t, patience)))
		}
		for _, c := range crowds {
			c.awaitProgress(t)
			assert.GreaterOrEqual(t, c.producer.Stats().Reconnects, uint64(restarts))
			c.victim.proxy.Cut()
			assert.NoError(t, c.closeAndCheck(t))
		}
	})
	t.Run("close", func(t *testing.T) {
		onBoth(t, func(t *testing.T, p protocol) {
			random, unfinished := seeded(t), 0
			for race := range races {
				c := newCrowd(t, p, newStream(t), time.Duration(1+random.IntN(200))*time.Millisecond)
				c.awaitProgress(t)
				var cutter sync.WaitGroup
				switch race % 4 {
				case 0:
					c.victim.disconnect()
				case 1:
					c.victim.proxy.BlackHole()
				case 2:
					c.victim.proxy.CutAfter(faultproxy.ToBroker, random.IntN(1000))
				}
				pause := time.Duration(random.IntN(10_000)) * time.Microsecond
				cutter.Go(func() {
					for range 5 {
						time.Sleep(pause)
						c.victim.proxy.Cut()
					}
				})
				time.Sleep(pause)
				if c.closeAndCheck(t) != nil {
					unfinished++
				}
				cutter.Wait()
			}
			t.Logf("%d of %d closes left messages unconfirmed", unfinished, races)
			assert.Positive(t, unfinished)
		})
	})
}

// A crowd is 50 goroutines that publish through one producer until it refuses.
type crowd struct {
	stream   stream
	victim   *victim
	producer *streams.Producer
	limit    time.Duration
	members  sync.WaitGroup
	// queued and published count each member's messages: all that the producer
	// took, and those that it said were confirmed.
	queued, published [crowdSize]uint64
	reported          atomic.Uint64
}

const (
	crowdSize = 50
	// A message's number is its member's index times this, plus its own from 1.
	crowdStride = 1 << 32
)

func newCrowd(t *testing.T, p protocol, s stream, closeLimit time.Duration) *crowd {
	c := &crowd{stream: s, victim: newVictim(t, p, streams.WithCloseTimeout(closeLimit)), limit: closeLimit}
	c.producer = s.producer(t, c.victim.Client, streams.ProducerConfig{
		Deduplicate: true, BufferBytes: 32 << 10,
		OnResult: func(r streams.Result) { c.reported.Add(uint64(r.Messages)) },
	})
	for member := range crowdSize {
		c.members.Go(func() { c.publish(t, member) })
	}
	t.Cleanup(c.members.Wait)
	return c
}

func (c *crowd) publish(t *testing.T, member int) {
	for n := uint64(1); ; n++ {
		m := numbered(uint64(member)*crowdStride+n, bodyBytes)
		var err error
		if waits := (n+uint64(member))%3 == 0; !waits {
			err = c.producer.Send(t.Context(), m)
		} else if err = c.producer.Publish(t.Context(), m); err == nil {
			c.published[member] = n
		} else if errors.As(err, new(*streams.ProducerError)) {
			c.queued[member] = n
		}
		if err != nil {
			assert.ErrorIs(t, err, streams.ErrClosed)
			return
		}
		c.queued[member] = n
	}
}

func (c *crowd) awaitProgress(t *testing.T) {
	stats := c.producer.Stats()
	await(t, "more confirms", func() bool { return c.producer.Stats().Confirmed > stats.Confirmed+stats.Pending+crowdSize })
}

// closeAndCheck closes the producer and its client at once, and compares the
// producer's account with the crowd's and the stream's.
func (c *crowd) closeAndCheck(t *testing.T) error {
	var closers sync.WaitGroup
	closers.Go(func() { c.victim.Close() })
	closeErr := returnsWithin(t, c.limit, c.producer.Close)
	closers.Wait()
	c.members.Wait()

	account := &streams.ProducerError{Confirmed: c.producer.Stats().Confirmed}
	if closeErr != nil {
		require.ErrorAs(t, closeErr, &account)
	}
	var audits [crowdSize]audit
	c.stream.each(t, func(m *streams.Message) {
		n := numberOf(m)
		audits[n/crowdStride].count(n % crowdStride)
	})
	var queued, stored uint64
	for member := range crowdSize {
		found := audits[member].tally()
		assert.Equal(t, exactly(found.Highest), found, "member %d", member)
		assert.GreaterOrEqual(t, found.Highest, c.published[member], "member %d", member)
		queued, stored = queued+c.queued[member], stored+found.Distinct
	}
	assert.Equal(t, queued, account.Confirmed+account.Unknown+account.Unsent, "%v", closeErr)
	assert.Equal(t, queued, c.reported.Load(), "results reported")
	assert.GreaterOrEqual(t, stored, account.Confirmed, "%v", closeErr)
	assert.LessOrEqual(t, stored, account.Confirmed+account.Unknown, "%v", closeErr)
	return closeErr
}
