package faults_test

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/streams"
)

func TestDeliveryThroughCutsAndKills(t *testing.T) {
	deliveryTrial{messages: 12_000, cuts: 12, kills: 1}.run(t)
}

// A deliveryTrial has each kind of producer on each transport publish to a stream
// of its own, with a reader following. Each of them is cut so many times, and the
// broker is killed under all at once.
type deliveryTrial struct {
	messages, cuts, kills int
}

func (d deliveryTrial) run(t *testing.T) {
	kinds := map[string]streams.ProducerConfig{
		"named":       {Name: "writer"},
		"deduplicate": {Deduplicate: true, Pack: true},
		"plain":       {},
	}
	kills := make([]*kill, d.kills)
	for i := range kills {
		kills[i] = &kill{begun: make(chan struct{}), over: make(chan struct{})}
	}
	group := subtests{t: t}
	for _, p := range protocols {
		all := namedAndFast(p)
		maps.Copy(all, kinds)
		for kind, config := range all {
			arrivals := make([]func(), len(kills))
			for i, k := range kills {
				k.expected.Add(1)
				arrivals[i] = sync.OnceFunc(k.expected.Done)
			}
			group.all.Go(func() {
				t.Run(string(p)+"/"+kind, func(t *testing.T) { d.deliver(t, p, config, kills, arrivals) })
				for _, arrive := range arrivals { // so that one which fails holds up nobody
					arrive()
				}
			})
		}
	}
	defer group.wait()
	for _, k := range kills {
		k.strike(t)
	}
}

// namedAndFast returns the named producers that the broker deduplicates in groups.
func namedAndFast(p protocol) map[string]streams.ProducerConfig {
	kinds := map[string]streams.ProducerConfig{
		"named pack":        {Name: "writer", Pack: true},
		"named bundle":      {Name: "writer", Bundle: true},
		"named bundle zstd": {Name: "writer", Bundle: true, Compression: streams.Zstd},
	}
	if p == native {
		kinds["named zstd"] = streams.ProducerConfig{Name: "writer", Compression: streams.Zstd}
	}
	return kinds
}

// wireBytes is the least that a message takes on its way.
func wireBytes(config streams.ProducerConfig) int {
	if config.Compression != streams.NoCompression {
		return 2
	}
	return bodyBytes
}

// A flightWatch notices a batch that was written before a connection was opened, and
// confirmed after. So a fault struck while it was in flight.
type flightWatch struct {
	mu          sync.Mutex
	connections []int // how many there had been when each unconfirmed batch was written
	interrupted bool
}

func (w *flightWatch) written(connections int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.connections = append(w.connections, connections)
}

func (w *flightWatch) confirmed(connections int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.interrupted = w.interrupted || w.connections[0] < connections
	w.connections = w.connections[1:]
}

// take returns 1 if a batch was interrupted since the last call, and otherwise 0.
func (w *flightWatch) take() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.interrupted {
		return 0
	}
	w.interrupted = false
	return 1
}

// A kill waits for every producer to be at the same point, and lets them run
// into it.
type kill struct {
	expected    sync.WaitGroup
	begun, over chan struct{}
}

func (k *kill) strike(t *testing.T) {
	defer close(k.over)
	k.expected.Wait()
	persistDeclarations(t)
	close(k.begun)
	time.Sleep(5 * time.Millisecond)
	assert.NoError(t, broker.Nodes[0].Kill())
	assert.NoError(t, broker.Nodes[0].Restart(limited(t, patience)))
}

func (d deliveryTrial) deliver(t *testing.T, p protocol, config streams.ProducerConfig, kills []*kill, arrivals []func()) {
	var (
		confirmed atomic.Uint64
		flights   flightWatch
		writing   *proxiedClient
	)
	writing = newProxiedClient(t, p, streams.WithHooks(streams.Hooks{
		Published: func(streams.Sending) { flights.written(writing.proxy.Accepted()) },
	}))
	config.OnResult = func(r streams.Result) {
		if r.Err == nil {
			confirmed.Add(uint64(r.Messages))
			flights.confirmed(writing.proxy.Accepted())
		}
	}
	s, reading := newStream(t), newProxiedClient(t, p)
	producer := s.producer(t, writing.Client, config)
	reader := follow(t, s.reader(t, reading.Client, streams.ReaderConfig{From: streams.First()}))

	var sent uint64
	rounds, random := d.cuts+d.kills, seeded(t)
	sendRound := func(round int, flushEvery uint64) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		for sent < uint64(d.messages*round/rounds) {
			sent++
			m := numbered(sent, bodyBytes)
			if config.Name != "" {
				m.Sequence = sent
			}
			require.NoError(t, producer.Send(ctx, m))
			if flushEvery > 0 && sent%flushEvery == 0 {
				require.NoError(t, producer.Flush(ctx))
			}
		}
	}
	// A fast producer would be done before a kill struck. In small steps it takes
	// longer, and always has one in flight.
	fast := config.Name != "" && (config.Bundle || config.Pack || config.Compression != streams.NoCompression)
	var step uint64
	if fast {
		step = uint64(max(d.messages/rounds/200, 4))
	}
	var cutsInFlight, killsInFlight int
	for round, killed := 1, 0; round <= rounds; round++ {
		var writerCut, readerCut cut
		inFlight := &cutsInFlight
		if killed < d.kills && round == rounds*(killed+1)/(d.kills+1) {
			arrivals[killed]()
			<-kills[killed].begun
			writerCut, readerCut = cut{writing, writing.reconnects.Load()}, cut{reading, reading.reconnects.Load()}
			sendRound(round, step)
			<-kills[killed].over
			killed, inFlight = killed+1, &killsInFlight
		} else {
			bytes := d.messages / rounds * wireBytes(config)
			writerCut = writing.cutSomehow(random, faultproxy.ToBroker, bytes)
			readerCut = reading.cutSomehow(random, faultproxy.ToClient, bytes)
			sendRound(round, 0)
		}
		writerCut.awaitRecovery(t, func() bool { return producer.Stats().Pending == 0 })
		readerCut.awaitRecovery(t, func() bool { return reader.reached(t, sent) })
		if fast { // or else the next fault would find this one's batches
			require.NoError(t, producer.Flush(limited(t, patience)))
		}
		*inFlight += flights.take()
	}

	ctx := limited(t, patience)
	require.NoError(t, producer.Flush(ctx))
	require.NoError(t, reader.WaitCaughtUp(ctx))
	stored, stats, readerStats := s.stored(t), producer.Stats(), reader.Stats(ctx)
	t.Logf("stored %+v; reconnects: producer %d, reader %d; with batches in flight: %d cuts, %d kills",
		stored, stats.Reconnects, readerStats.Reconnects, cutsInFlight, killsInFlight)
	if fast {
		assert.GreaterOrEqual(t, cutsInFlight, d.cuts/4, "cuts with batches in flight")
	}

	total := uint64(d.messages)
	if config.Name != "" || config.Deduplicate {
		assert.Equal(t, exactly(total), stored)
	} else {
		assert.Equal(t, exactly(total), stored.withoutDuplicates())
	}
	assert.Equal(t, stored, reader.tally(), "the reader saw each stored message once")
	assert.Equal(t, streams.ProducerStats{Confirmed: total, Reconnects: stats.Reconnects}, stats)
	assert.Equal(t, total, confirmed.Load(), "results reported")
	assert.GreaterOrEqual(t, stats.Reconnects, uint64(rounds))
	assert.GreaterOrEqual(t, readerStats.Reconnects, uint64(rounds))
	assert.NoError(t, producer.Close())
	if config.Name != "" {
		writing.proxy.CutHandshakes(0, 0)
		assert.Equal(t, total, s.producer(t, writing.Client, config).LastSequence())
	}
}
