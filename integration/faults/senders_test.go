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

func TestManySendersThroughARestartWithCloseRacingCuts(t *testing.T) { sendersTrial(t, 1, 8) }

func sendersTrial(t *testing.T, restarts, races int) {
	defer goleak.VerifyNone(t, append(onlyServers(), goleak.IgnoreCurrent())...)
	t.Run("restart", func(t *testing.T) {
		var pools []*senderPool
		for _, p := range protocols {
			pools = append(pools, newSenderPool(t, p, newStream(t), patience))
		}
		for range restarts {
			for _, c := range pools {
				c.awaitProgress(t)
			}
			require.NoError(t, broker.Nodes[0].Restart(limited(t, patience)))
		}
		for _, c := range pools {
			c.awaitProgress(t)
			assert.GreaterOrEqual(t, c.producer.Stats().Reconnects, uint64(restarts))
			c.proxiedClient.proxy.Cut()
			assert.NoError(t, c.closeAndCheck(t))
		}
	})
	t.Run("close", func(t *testing.T) {
		onBoth(t, func(t *testing.T, p protocol) {
			random, unfinished := seeded(t), 0
			for race := range races {
				c := newSenderPool(t, p, newStream(t), time.Duration(1+random.IntN(200))*time.Millisecond)
				c.awaitProgress(t)
				var cutter sync.WaitGroup
				switch race % 4 {
				case 0:
					c.proxiedClient.disconnect()
				case 1:
					c.proxiedClient.proxy.BlackHole()
				case 2:
					c.proxiedClient.proxy.CutAfter(faultproxy.ToBroker, random.IntN(1000))
				}
				pause := time.Duration(random.IntN(10_000)) * time.Microsecond
				cutter.Go(func() {
					for range 5 {
						time.Sleep(pause)
						c.proxiedClient.proxy.Cut()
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

// A senderPool is 50 goroutines that publish through one producer until it refuses.
type senderPool struct {
	stream        stream
	proxiedClient *proxiedClient
	producer      *streams.Producer
	limit         time.Duration
	members       sync.WaitGroup
	// queued and published count each member's messages: all that the producer
	// took, and those that it said were confirmed.
	queued, published [senders]uint64
	reported          atomic.Uint64
}

const (
	senders = 50
	// A message's number is its member's index times this, plus its own from 1.
	senderStride = 1 << 32
)

func newSenderPool(t *testing.T, p protocol, s stream, closeLimit time.Duration) *senderPool {
	c := &senderPool{stream: s, proxiedClient: newProxiedClient(t, p, streams.WithCloseTimeout(closeLimit)), limit: closeLimit}
	c.producer = s.producer(t, c.proxiedClient.Client, streams.ProducerConfig{
		Deduplicate: true, BufferBytes: 32 << 10,
		OnResult: func(r streams.Result) { c.reported.Add(uint64(r.Messages)) },
	})
	for member := range senders {
		c.members.Go(func() { c.publish(t, member) })
	}
	t.Cleanup(c.members.Wait)
	return c
}

func (c *senderPool) publish(t *testing.T, member int) {
	for n := uint64(1); ; n++ {
		m := numbered(uint64(member)*senderStride+n, bodyBytes)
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

func (c *senderPool) awaitProgress(t *testing.T) {
	stats := c.producer.Stats()
	await(t, "more confirms", func() bool { return c.producer.Stats().Confirmed > stats.Confirmed+stats.Pending+senders })
}

// closeAndCheck closes the producer and its client at once, and compares the
// producer's account with the senderPool's and the stream's.
func (c *senderPool) closeAndCheck(t *testing.T) error {
	var closers sync.WaitGroup
	closers.Go(func() { c.proxiedClient.Close() })
	closeErr := returnsWithin(t, c.limit, c.producer.Close)
	closers.Wait()
	c.members.Wait()

	account := &streams.ProducerError{Confirmed: c.producer.Stats().Confirmed}
	if closeErr != nil {
		require.ErrorAs(t, closeErr, &account)
	}
	var audits [senders]audit
	c.stream.each(t, func(m *streams.Message) {
		n := numberOf(m)
		audits[n/senderStride].count(n % senderStride)
	})
	var queued, stored uint64
	for member := range senders {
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
