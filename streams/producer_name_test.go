package streams

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// overAMQP returns what a producer would find that cannot ask the broker.
func overAMQP(t *testing.T, broker *memory.Broker) uint64 {
	p := publishNamed(t, quietClient(t, &untracked{Transport: broker.Connect()}))
	require.NoError(t, p.Close())
	return p.LastSequence()
}

func TestProducersThatShareANameLeaveTheHighestSequence(t *testing.T) {
	// Each letter is a step of the first producer, or in upper case of the second:
	// send, close, crash, or wait.
	for _, steps := range []string{"sSCc", "sScC", "sSsCc", "sSscC", "sSCswc", "sScSwX", "sSCswx", "sCsc", "sScwSwwSC", "sxSwSC", "sSXc"} {
		synctest.Test(t, func(t *testing.T) {
			broker, sequence := memory.NewBroker(), uint64(0)
			connections := [2]*memory.Transport{broker.Connect(), broker.Connect()}
			first := publishNamed(t, quietClient(t, connections[0]))
			client, log := loggingClient(t, connections[1])
			producers := [2]*Producer{first, publishNamed(t, client)}
			assert.Contains(t, log.String(), "name is in use")
			for _, step := range steps {
				who := 0
				if step < 'a' {
					who = 1
				}
				switch strings.ToLower(string(step)) {
				case "s":
					sequence += 100
					require.NoError(t, producers[who].Publish(t.Context(), Message{Sequence: sequence}))
				case "c":
					require.NoError(t, producers[who].Close(), steps)
				case "x":
					require.NoError(t, connections[who].Close())
				case "w":
					time.Sleep(advanceInterval)
				}
			}
			other, err := quietClient(t, broker.Connect()).NewProducer(t.Context(), "s", ProducerConfig{})
			require.NoError(t, err)
			require.NoError(t, other.Publish(t.Context(), Message{}))
			assert.Equal(t, sequence, overAMQP(t, broker), steps)
		})
	}
}

func TestAProducerTakesTheRecordOverOnceTheOtherHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := memory.New()
		client := quietClient(t, backend)
		first, second := publishNamed(t, client, 1), publishNamed(t, client)
		require.NoError(t, first.Close())
		synctest.Wait() // for the lock to pass
		require.NoError(t, second.Publish(t.Context(), Message{Sequence: 2}))
		time.Sleep(2 * pollInterval)
		require.NoError(t, second.Close())
		value, err := sidestream.New(backend, sidename.For("sequence", "s", "p")).Peek(t.Context())
		require.NoError(t, err)
		var record struct{ Closed bool }
		require.NoError(t, json.Unmarshal(value, &record))
		assert.True(t, record.Closed, "the next run has nothing to search")
	})
}

func TestAnExclusiveProducerThatIsCutOffStopsWhileItsSuccessorRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, config := memory.NewBroker(), ProducerConfig{Name: "p", Exclusive: true}
		connection := broker.Connect()
		first, err := quietClient(t, connection).NewProducer(t.Context(), "s", config)
		require.NoError(t, err)
		connection.Cut()
		require.NoError(t, first.Publish(t.Context(), Message{Sequence: 1}), "without a successor it carries on")

		client, log := loggingClient(t, broker.Connect())
		time.AfterFunc(time.Minute, connection.Cut)
		second, err := client.NewProducer(t.Context(), "s", config)
		require.NoError(t, err)
		assert.Contains(t, log.String(), "waiting for the producer's name")
		assert.ErrorIs(t, first.Publish(t.Context(), Message{Sequence: 2, Body: []byte("stale")}), ErrNameTaken)
		require.NoError(t, second.Publish(t.Context(), Message{Sequence: 2}))
		assert.Equal(t, ProducerStats{Confirmed: 1}, second.Stats())
	})
}

func TestAVisitorThatStoresNothingDoesNotStopAnExclusiveProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := quietClient(t, memory.New())
		holder, err := client.NewProducer(t.Context(), "s", ProducerConfig{Name: "p", Exclusive: true})
		require.NoError(t, err)
		require.NoError(t, holder.Publish(t.Context(), Message{Sequence: 1}))
		behind := publishNamed(t, client)
		require.NoError(t, holder.Publish(t.Context(), Message{Sequence: 2}, Message{Sequence: 3}))
		require.NoError(t, behind.Publish(t.Context(), Message{Sequence: 2}))
		require.NoError(t, behind.Close())
		time.Sleep(advanceInterval + pollInterval)
		require.NoError(t, holder.Flush(t.Context()))

		publishNamed(t, client, 4) // and has yet to touch the record
		assert.ErrorIs(t, holder.Close(), ErrNameTaken, "one that stores something does")
	})
}

// intercepted runs a function before each publisher is opened, which may refuse it.
type intercepted struct {
	transport.Transport
	before func(transport.PublisherConfig) error
}

func (i intercepted) Unwrap() transport.Transport { return i.Transport }

func (i intercepted) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	if err := i.before(config); err != nil {
		return nil, err
	}
	return i.Transport.OpenPublisher(ctx, config)
}

func TestAWaitForTheNameOutlastsBrokenLinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, config := memory.NewBroker(), ProducerConfig{Name: "p", Exclusive: true}
		holder, err := quietClient(t, broker.Connect()).NewProducer(t.Context(), "s", config)
		require.NoError(t, err)
		connection := broker.Connect()
		time.AfterFunc(time.Minute, connection.Cut)
		time.AfterFunc(2*time.Minute, connection.Cut)
		closing := time.AfterFunc(3*time.Minute, func() { assert.NoError(t, holder.Close()) })
		defer closing.Stop()
		_, err = quietClient(t, connection).NewProducer(t.Context(), "s", config)
		assert.NoError(t, err)
	})
}

func TestAProducerKeepsItsFirstLockWhileItsRecordIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, config := memory.NewBroker(), ProducerConfig{Name: "p", Exclusive: true}
		ready := time.Now().Add(time.Second)
		slow := quietClient(t, intercepted{broker.Connect(), func(c transport.PublisherConfig) error {
			if c.Stream == sidename.For("sequence", "wide-0", "p") && time.Now().Before(ready) {
				return ErrUnavailable
			}
			return nil
		}})
		require.NoError(t, slow.Declare(t.Context(), "wide", StreamConfig{Partitions: 2}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var both sync.WaitGroup
		for _, client := range []*Client{slow, quietClient(t, broker.Connect())} {
			both.Go(func() {
				p, err := client.NewProducer(ctx, "wide", config)
				if assert.NoError(t, err) {
					assert.NoError(t, p.Close())
				}
			})
			time.Sleep(time.Until(ready) / 2)
		}
		both.Wait()
	})
}

// lateSearcher loses what its first named link sends, and then runs a function where a
// producer that has reconnected begins its search.
type lateSearcher struct {
	transport.Transport
	links int
	pause func()
}

type lossy struct{ transport.Publisher }

func (lossy) Send(context.Context, transport.Batch) error { return ErrUnavailable }

func (l *lateSearcher) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	link, err := l.Transport.OpenPublisher(ctx, config)
	if config.Name == "" {
		return link, err
	}
	l.links++
	if l.links == 1 {
		link = lossy{link}
	}
	return link, err
}

func (l *lateSearcher) End(ctx context.Context, stream string) (transport.End, error) {
	if stream == "s" && l.links > 1 {
		l.pause()
	}
	return l.Transport.End(ctx, stream)
}

func TestASuccessorsMessagesDoNotConfirmThoseOfAProducerThatReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := memory.NewBroker()
		successor := quietClient(t, &untracked{Transport: broker.Connect()})
		stale := publishNamed(t, quietClient(t, &lateSearcher{Transport: broker.Connect(), pause: sync.OnceFunc(func() {
			assert.NoError(t, publishNamed(t, successor, 1).Close())
		})}))
		assert.ErrorIs(t, stale.Publish(t.Context(), Message{Sequence: 1, Body: []byte("stale")}), ErrNameTaken)
	})
}

// busy stores a message of the name whenever the end is asked for, for as long as its
// record is its own, as a producer does that never pauses.
type busy struct {
	transport.Transport
	send func()
}

func (b busy) End(ctx context.Context, stream string) (transport.End, error) {
	if stream == "s" {
		time.Sleep(10 * time.Millisecond)
		b.send()
	}
	return b.Transport.End(ctx, stream)
}

func TestSearchesEndThoughAProducerNeverPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var (
			broker   = memory.NewBroker()
			first    atomic.Pointer[Producer]
			sequence atomic.Uint64
		)
		connect := func() *Client {
			return quietClient(t, &untracked{Transport: busy{broker.Connect(), func() {
				if p := first.Load(); p != nil {
					_ = p.Publish(ctx, Message{Sequence: sequence.Add(1)}) // until it has lost the name
				}
			}}})
		}
		first.Store(publishNamed(t, connect()))
		time.Sleep(2 * advanceInterval)
		assert.Less(t, sequence.Load(), uint64(10), "its own record needs no more than a look")

		second, err := connect().NewProducer(ctx, "s", ProducerConfig{Name: "p"})
		require.NoError(t, err)
		assert.ErrorIs(t, first.Load().Close(), ErrNameTaken)
		assert.Equal(t, first.Load().LastSequence(), second.LastSequence())
	})
}

// slowOpener takes its time over the links to some streams.
type slowOpener struct {
	*memory.Transport
	delays map[string]time.Duration
}

func (s slowOpener) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	time.Sleep(s.delays[config.Stream])
	return s.Transport.OpenPublisher(ctx, config)
}

func TestLosingTheFirstLockWhileOpeningDoesNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		broker := memory.NewBroker()
		cut := broker.Connect()
		first := quietClient(t, slowOpener{cut, map[string]time.Duration{"super-1": time.Second, "super-2": 3 * time.Second}})
		second := quietClient(t, slowOpener{broker.Connect(), map[string]time.Duration{"super-1": 2 * time.Second}})
		require.NoError(t, first.Declare(ctx, "super", StreamConfig{Partitions: 3}))
		var all sync.WaitGroup
		for _, client := range []*Client{first, second} {
			all.Go(func() {
				p, err := client.NewProducer(ctx, "super", ProducerConfig{Name: "p", Exclusive: true})
				if assert.NoError(t, err) {
					assert.NoError(t, p.Close())
				}
			})
			time.Sleep(200 * time.Millisecond)
		}
		cut.Cut()
		all.Wait()
	})
}

func TestAProducerStopsIfItsRecordAndItsMessagesAreGone(t *testing.T) {
	backend, record := memory.New(), sidename.For("sequence", "brief", "p")
	client := quietClient(t, &untracked{Transport: backend})
	for stream, body := range map[string]string{"brief": "another producer's", record: `{"v":1,"probe":"p"}`} {
		require.NoError(t, client.Declare(t.Context(), stream, StreamConfig{MaxBytes: 200, SegmentBytes: 100}))
		streamtest.Append(t, backend, stream, streamtest.Texts(slices.Repeat([]string{body}, 50)...)...)
	}
	for range 2 {
		_, err := client.NewProducer(t.Context(), "brief", ProducerConfig{Name: "p"})
		require.ErrorIs(t, err, ErrErased)
		assert.ErrorContains(t, err, record)
	}
	require.NoError(t, client.Delete(t.Context(), record))
	_, err := client.NewProducer(t.Context(), "brief", ProducerConfig{Name: "p"})
	assert.NoError(t, err)
}
