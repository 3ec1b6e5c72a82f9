package cluster_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

func TestManyPartitionsShareFewConnections(t *testing.T) {
	t.Parallel()
	wideStream{partitions: 24, connections: 4}.run(t)
}

// A wideStream is a super stream on a single node, and the most connections that
// one producer and one named reader of it may hold together.
type wideStream struct{ partitions, connections int }

func (ws wideStream) run(t *testing.T) {
	node := testbroker.New(t, testbroker.Options{}).Nodes[0]
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) { ws.runOn(t, p, node) })
	}
}

func (ws wideStream) runOn(t *testing.T, p protocol, node *testbroker.Node) {
	const (
		readerName = "wide"
		// The slow partition gets many times what the reader may buffer for it.
		backlog, backlogBody = 200, 32 << 10
	)
	admin := dial(t, node.NativeURL())
	var stream string
	t.Cleanup(func() { // after the stream has gone, so that the side streams go too
		for i := range ws.partitions {
			ref := streams.ReaderRef{Stream: transport.PartitionName(stream, i), Name: readerName}
			assert.NoError(t, admin.DeleteCheckpoint(within(t), ref))
		}
	})
	stream = declare(t, admin, streams.StreamConfig{Partitions: ws.partitions})
	slow := transport.PartitionName(stream, 0)
	filler := newProducer(t, admin, slow, streams.ProducerConfig{})
	for range backlog {
		require.NoError(t, filler.Publish(within(t), streams.Message{Body: make([]byte, backlogBody)}))
	}

	proxy, url := p.proxy(t, node)
	client := dial(t, url)
	producer := newProducer(t, client, stream, streams.ProducerConfig{})
	reader, err := client.NewReader(within(t), stream, streams.ReaderConfig{Name: readerName, From: streams.First(), BufferBytes: 1 << 20})
	require.NoError(t, err)

	var (
		mu      sync.Mutex
		handled = map[string]int{}
		running sync.WaitGroup
	)
	stuck, release := context.WithCancel(t.Context())
	running.Go(func() {
		assert.NoError(t, reader.Run(context.Background(), func(_ context.Context, m *streams.Message) error {
			if m.Stream == slow {
				<-stuck.Done()
			}
			mu.Lock()
			defer mu.Unlock()
			handled[m.Stream]++
			return nil
		}))
	})
	defer func() {
		release()
		assert.NoError(t, reader.Close())
		running.Wait()
	}()

	sent := 20 * ws.partitions // enough keys to reach every partition
	for i := range sent {
		require.NoError(t, producer.Send(within(t), streams.Message{Key: fmt.Sprint("key-", i)}))
	}
	require.NoError(t, producer.Flush(within(t)))
	extents, err := admin.Extents(within(t), stream)
	require.NoError(t, err)
	awaitHandled := func(extents []streams.Extent) {
		await(t, func() error {
			mu.Lock()
			defer mu.Unlock()
			for _, e := range extents {
				require.Positive(t, e.Next, e.Stream)
				if uint64(handled[e.Stream]) != e.Next {
					return fmt.Errorf("%s: %d of %d are handled", e.Stream, handled[e.Stream], e.Next)
				}
			}
			return nil
		})
	}

	awaitHandled(extents[1:])
	t.Logf("%d partitions: %d connections open, %d ever made", ws.partitions, proxy.Connections(), proxy.Accepted())
	assert.LessOrEqual(t, proxy.Connections(), ws.connections)

	release()
	awaitHandled(extents)
}
