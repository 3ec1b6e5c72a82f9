package cluster_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

const (
	partitions = 6
	groupSize  = 3
	sendEvery  = 50 * time.Millisecond
)

// A route is a way to reach the cluster.
type route struct {
	protocol protocol
	balanced bool // through one round-robin proxy, instead of a URL list
}

func (r route) String() string {
	if r.balanced {
		return string(r.protocol) + " by proxy"
	}
	return string(r.protocol) + " by list"
}

// A workload is a named producer and a group of single active readers on a super
// stream. Each has its own client.
type workload struct {
	route
	t        *testing.T
	dial     func() *streams.Client
	stream   string
	producer *streams.Producer
	sent     atomic.Uint64
	// stopSending returns once sent is final.
	stopSending func()
	members     []*member
	handled     *orderCheck
	// life ends with the first failure in the background.
	life context.Context
	fail context.CancelCauseFunc

	mu        sync.Mutex
	confirmed map[string]uint64 // by partition
}

type member struct {
	reader *streams.Reader
	active atomic.Int64 // in so many partitions
}

func (m *member) note(active bool) {
	if active {
		m.active.Add(1)
	} else {
		m.active.Add(-1)
	}
}

// startWorkload sends burst messages at a time, to a group of one.
func startWorkload(t *testing.T, c cluster, r route, burst int) *workload {
	w := &workload{route: r, t: t, handled: newOrderCheck(), confirmed: map[string]uint64{}}
	w.life, w.fail = context.WithCancelCause(context.Background())
	if r.balanced {
		_, url := r.protocol.proxy(t, c.Nodes...)
		w.dial = func() *streams.Client { return dial(t, url) }
	} else {
		clients := 0
		w.dial = func() *streams.Client {
			clients++
			return dial(t, r.protocol.list(c, clients-1))
		}
	}
	client := w.dial()
	w.stream = declare(t, client, streams.StreamConfig{Partitions: partitions})
	w.producer = newProducer(t, client, w.stream, streams.ProducerConfig{Name: "writer", OnResult: w.noteResult})

	ctx, cancel := context.WithCancel(w.life)
	var sender sync.WaitGroup
	sender.Go(func() { w.send(ctx, burst) })
	w.stopSending = func() { cancel(); sender.Wait() }
	t.Cleanup(w.stopSending)
	w.join()
	return w
}

func (w *workload) send(ctx context.Context, burst int) {
	for tick := time.Tick(sendEvery); ; <-tick {
		for range burst {
			if err := w.producer.Send(ctx, numbered(w.sent.Load()+1)); err != nil {
				if ctx.Err() == nil {
					w.fail(err)
				}
				return
			}
			w.sent.Add(1)
		}
		if ctx.Err() != nil {
			return
		}
	}
}

func (w *workload) noteResult(result streams.Result) {
	if result.Err != nil {
		w.fail(result.Err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.confirmed[result.Stream] = max(w.confirmed[result.Stream], result.Sequence)
}

func (w *workload) join() {
	m := &member{}
	var err error
	m.reader, err = w.dial().NewReader(within(w.t), w.stream, streams.ReaderConfig{
		From: streams.First(), Name: "group", SingleActive: true,
		OnActive: func(_ string, active bool) { m.note(active) },
	})
	require.NoError(w.t, err, w.route)
	var running sync.WaitGroup
	running.Go(func() {
		err := m.reader.Run(context.Background(), func(_ context.Context, m *streams.Message) error { return w.handled.see(m) })
		if err != nil {
			w.fail(err)
		}
	})
	w.t.Cleanup(func() {
		assert.NoError(w.t, m.reader.Close(), w.route)
		running.Wait()
	})
	w.members = append(w.members, m)
}

// closeBusiest closes the member with the most partitions.
func (w *workload) closeBusiest() {
	shares := w.shares()
	i := slices.Index(shares, slices.Max(shares))
	require.NoError(w.t, w.members[i].reader.Close(), w.route)
	w.members = slices.Delete(w.members, i, i+1)
}

func (w *workload) shares() (shares []int) {
	for _, m := range w.members {
		shares = append(shares, int(m.active.Load()))
	}
	return shares
}

func (w *workload) await(what string, check func() error) {
	w.t.Helper()
	await(w.t, func() error {
		require.NoError(w.t, context.Cause(w.life), w.route)
		if err := check(); err != nil {
			return fmt.Errorf("%v: waiting for %s: %w", w.route, what, err)
		}
		return nil
	})
}

// awaitFresh waits until every partition has got beyond what is sent so far.
func (w *workload) awaitFresh(what string, progress func() map[string]uint64) {
	w.t.Helper()
	sent := w.sent.Load()
	w.await(what, func() error {
		reached := progress()
		if len(reached) < partitions || slices.Min(slices.Collect(maps.Values(reached))) <= sent {
			return fmt.Errorf("not all of %v are beyond %d; the members hold %v", reached, sent, w.shares())
		}
		return nil
	})
}

func (w *workload) awaitConfirms() {
	w.t.Helper()
	w.awaitFresh("confirms", func() map[string]uint64 {
		w.mu.Lock()
		defer w.mu.Unlock()
		return maps.Clone(w.confirmed)
	})
}

// awaitSpread is awaitGroup with equal shares.
func (w *workload) awaitSpread() {
	w.t.Helper()
	w.await("equal shares", func() error {
		if shares := w.shares(); slices.Min(shares) != partitions/len(shares) {
			return fmt.Errorf("the members hold %v partitions", shares)
		}
		return nil
	})
	w.awaitGroup()
}

// awaitGroup waits until each partition has one member, and is being read.
func (w *workload) awaitGroup() {
	w.t.Helper()
	w.await("the election", func() error {
		shares, total := w.shares(), 0
		for _, share := range shares {
			total += share
		}
		if total != partitions {
			return fmt.Errorf("the members hold %v partitions", shares)
		}
		return nil
	})
	w.awaitFresh("the group", w.handled.progress)
}

// finish stops the producer, and holds what was confirmed against what the group
// handled and what the auditor finds in the stream.
func (w *workload) finish(auditor *streams.Client) (stored, handled tally) {
	t := w.t
	w.stopSending()
	sent := w.sent.Load()
	require.NoError(t, w.producer.Flush(within(t)), w.route)
	require.Equal(t, sent, w.producer.Stats().Confirmed, w.route)
	w.await("the last messages", func() error {
		if distinct := w.handled.counts().distinct; distinct != sent {
			return fmt.Errorf("%d of %d are handled", distinct, sent)
		}
		return nil
	})

	audit := newOrderCheck()
	reader, err := auditor.NewReader(within(t), w.stream, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, reader.Run(within(t), func(_ context.Context, m *streams.Message) error { return audit.see(m) }), w.route)
	require.Equal(t, sent, audit.counts().distinct, "%v: messages in the stream", w.route)
	return audit.counts(), w.handled.counts()
}
