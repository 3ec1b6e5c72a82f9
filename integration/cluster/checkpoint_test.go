package cluster_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

func storeAt(t *testing.T, url string) *offsets.Stream {
	return offsets.NewStream(dial(t, url).Transport())
}

func newKey(t *testing.T, c cluster) offsets.Key {
	return offsets.Key{Stream: declare(t, dial(t, c.NativeURL()), streams.StreamConfig{}), Reader: "reader"}
}

// save retries, because a store does not, and a new stream takes a moment.
func save(t *testing.T, store offsets.Store, key offsets.Key, next uint64) {
	t.Helper()
	await(t, func() error { return store.Save(within(t), key, offsets.Checkpoint{Next: next}) })
}

func load(t *testing.T, store offsets.Store, key offsets.Key) (next uint64) {
	t.Helper()
	await(t, func() error {
		checkpoint, err := store.Load(within(t), key)
		next = checkpoint.Next
		require.NotErrorIs(t, err, offsets.ErrNoCheckpoint)
		return err
	})
	return next
}

func TestACheckpointIsCurrentOnEveryNodeAndProtocol(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	key := newKey(t, c)
	var stores []*offsets.Stream
	for _, node := range c.Nodes {
		for _, p := range protocols {
			stores = append(stores, storeAt(t, p.url(node)))
		}
	}
	next := uint64(0)
	for i, writer := range stores {
		for j, reader := range stores {
			next++
			save(t, writer, key, next)
			require.Equal(t, next, load(t, reader, key), "saved by store %d, loaded by store %d", i, j)
		}
	}
}

func TestACheckpointIsNotStaleOnAStalledReplica(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	onEachProtocol(t, func(t *testing.T, p protocol) { loadOnAStalledReplica(t, c, p) })
}

func loadOnAStalledReplica(t *testing.T, c cluster, p protocol) {
	key := newKey(t, c)
	writer := storeAt(t, native.list(c, 0))
	save(t, writer, key, 1)
	stream := sidename.For("checkpoint", key.Stream, key.Reader)
	lagging := c.outside(t, awaitReplicas(t, c.Nodes[0], stream)[stream].Leader)
	reader, observer := storeAt(t, p.url(lagging)), storeAt(t, lagging.AMQPURL())

	resume := stallReplica(t, lagging, stream)
	save(t, writer, key, 2)
	seen, err := observer.Peek(within(t), key)
	switch { // over AMQP, a stalled replica can be silent
	case errors.Is(err, offsets.ErrErased):
		require.ErrorContains(t, err, "the replica that was asked has stalled")
	case !errors.Is(err, offsets.ErrNoCheckpoint):
		require.NoError(t, err)
		require.EqualValues(t, 1, seen.Next, "the replica must be behind")
	}

	// The load may wait for the replica, and is under way long before it resumes.
	var loading sync.WaitGroup
	defer loading.Wait()
	ctx := within(t)
	loading.Go(func() {
		loaded, err := reader.Load(ctx, key)
		assert.NoError(t, err)
		assert.EqualValues(t, 2, loaded.Next)
	})
	resume()
}

// stallReplica stops a stream's replication to a node.
func stallReplica(t *testing.T, node *testbroker.Node, stream string) (resume func()) {
	const onReplica = `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		{ok, Replica} = rabbit_stream_coordinator:local_pid(maps:get(name, amqqueue:get_type_state(Q))),
		ok = sys:%s(Replica).`
	eval(t, node, onReplica, stream, "suspend")
	resume = sync.OnceFunc(func() { eval(t, node, onReplica, stream, "resume") })
	t.Cleanup(resume)
	return resume
}
