package faults_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

func TestPipeThroughKills(t *testing.T) {
	t.Parallel()
	pipeTrial(t, 3000, 3)
}

// A piping is one member of a group that pipes numbers to a sink. Each input gives an
// output, which names the input's partition, and goes to a partition by another key.
type piping struct {
	Sink        string
	Bundle      bool
	Concurrency int
}

func (p piping) run(ctx context.Context, client *streams.Client, stream string) error {
	return pipe.Run(ctx,
		pipe.Source{Client: client, Stream: stream, Config: streams.ReaderConfig{
			Name: "pipe", From: streams.First(), SingleActive: true, Concurrency: p.Concurrency,
		}},
		pipe.Sink{Client: client, Stream: p.Sink, Config: streams.ProducerConfig{Bundle: p.Bundle}},
		func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
			return []streams.Message{{Key: "to " + string(in.Body), Body: fmt.Appendf(nil, "%s %s", in.Body, in.Stream)}}, nil
		})
}

func newSuperStream(t *testing.T, client *streams.Client) string {
	name := "faults-" + rand.Text()
	require.NoError(t, client.Declare(limited(t, patience), name, streams.StreamConfig{Partitions: 3}))
	t.Cleanup(func() { _ = client.Delete(context.Background(), name) }) // only to free the disk early
	return name
}

// pipeTrial kills a member in the middle of each round of inputs, and cuts another's
// connections. For the last round the whole group is killed, and changes its protocol.
// The members differ in Bundle and Concurrency.
func pipeTrial(t *testing.T, inputs, kills int) {
	onBoth(t, func(t *testing.T, p protocol) {
		client, random := dial(t, native.url()), seeded(t)
		source, sink := newSuperStream(t, client), newSuperStream(t, client)
		var (
			members [3]*child
			proxies [3]*faultproxy.Proxy
		)
		start := func(i int, p protocol) {
			proxies[i] = faultproxy.New(t, p.addr())
			members[i] = startChild(t, job{URL: proxies[i].URL(p.url()), Stream: source, Pipe: &piping{sink, i == 1, 8 * (i / 2)}})
		}
		for i := range members {
			start(i, p)
		}

		var stored atomic.Int64
		watcher, err := client.NewReader(limited(t, patience), sink, streams.ReaderConfig{From: streams.First(), ReuseBuffers: true})
		require.NoError(t, err)
		go func() {
			_ = watcher.Run(t.Context(), func(context.Context, *streams.Message) error { stored.Add(1); return nil })
		}()
		awaitStored := func(count int) {
			await(t, fmt.Sprint(count, " outputs"), func() bool {
				for _, member := range members {
					member.requireRunning(t)
				}
				return stored.Load() >= int64(count)
			})
		}

		producer, err := client.NewProducer(limited(t, patience), source, streams.ProducerConfig{Deduplicate: true})
		require.NoError(t, err)
		rounds, sent, behind := kills+1, 0, 0
		for round := range rounds {
			before := sent
			for ; sent < inputs*(round+1)/rounds; sent++ {
				require.NoError(t, producer.Send(t.Context(), streams.Message{Key: strconv.Itoa(sent), Body: fmt.Append(nil, sent)}))
			}
			awaitStored(before + 1 + random.IntN((sent-before)/2))
			behind += sent - int(stored.Load())
			if victim := random.IntN(3); round < kills {
				members[victim].kill(t)
				proxies[(victim+1)%3].Cut()
				start(victim, p)
			}
		}
		for _, member := range members {
			member.kill(t)
		}
		for i := range members {
			start(i, map[protocol]protocol{native: amqp, amqp: native}[p])
		}
		awaitStored(inputs)
		await(t, "the last checkpoints", func() bool {
			places, err := client.Checkpoints(t.Context(), streams.ReaderRef{Stream: source, Name: "pipe"})
			require.NoError(t, err)
			return places[0].Lag+places[1].Lag+places[2].Lag == 0
		})
		require.NoError(t, watcher.Close())

		got := auditOutputs(t, client, sink, inputs)
		t.Logf("%d inputs through %d kills and cuts and a change of protocol, with %d not yet stored at those moments: %+v", inputs, kills, behind, got)
		assert.Zero(t, got)
	})
}

type outputFaults struct{ lost, duplicated, reordered int }

func auditOutputs(t *testing.T, client *streams.Client, sink string, inputs int) (faults outputFaults) {
	reader, err := client.NewReader(limited(t, patience), sink, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	defer reader.Close()
	seen, last := make([]bool, inputs), map[[2]string]int{}
	faults.lost = inputs
	for m, err := range reader.Messages(limited(t, patience)) {
		require.NoError(t, err)
		number, from, _ := strings.Cut(string(m.Body), " ")
		n, err := strconv.Atoi(number)
		require.NoError(t, err)
		route := [2]string{from, m.Stream}
		switch {
		case seen[n]:
			faults.duplicated++
			continue
		case n < last[route]:
			faults.reordered++
		}
		seen[n], last[route] = true, n
		faults.lost--
	}
	return faults
}
