package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

// TestWhileANodeIsDown sets several scenarios on the first node, and kills it once
// for all of them. The checks run before it returns.
func TestWhileANodeIsDown(t *testing.T) {
	c := sharedCluster(t)
	target := c.Nodes[0]
	// A lock that left this to RabbitMQ 4.3 would now outlast the test.
	eval(t, target, `{_, []} = rpc:multicall(rabbit_nodes:list_running(), application, set_env, [rabbit, consumer_disconnected_timeout, %d]).`,
		time.Hour.Milliseconds())
	scenarios := map[string]scenario{
		"native follows the leader":            followingTheLeader(t, c),
		"an AMQP producer takes its lock back": retakingTheProducerLock(t, c),
		"an AMQP producer keeps its lock":      keepingTheProducerLock(t, c),
		"an AMQP standby takes over":           takingOverTheGroupLock(t, c),
	}
	queues := awaitReplicas(t, target)
	for name, s := range scenarios {
		require.Equal(t, target.Name, queues[s.queue].Leader, name)
	}

	kill(t, target)

	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.check(t)
		})
	}
}

type scenario struct {
	// queue is the stream or lock that the first node must lead.
	queue string
	check func(*testing.T)
}

var ledLocally = streams.StreamConfig{LeaderLocator: "client-local"}

func followingTheLeader(t *testing.T, c cluster) scenario {
	client := dial(t, native.list(c, 0))
	stream := declare(t, client, ledLocally)
	producer := newProducer(t, client, stream, streams.ProducerConfig{Deduplicate: true})
	reader := follow(t, client, stream, streams.ReaderConfig{})
	publish(t, producer, "before")
	require.Equal(t, "before", reader.next(t))

	return scenario{stream, func(t *testing.T) {
		publish(t, producer, "after")
		assert.Equal(t, "after", reader.next(t))

		survivor := c.Nodes[1]
		q := listQueues(t, survivor)[stream]
		assert.NotEqual(t, c.Nodes[0].Name, q.Leader)
		assert.Equal(t, []string{q.Leader}, linkNodes(t, survivor, "publishers", stream))
		assert.Subset(t, q.Online, linkNodes(t, survivor, "consumers", stream))
	}}
}

var named = streams.ProducerConfig{Name: "writer"}

func retakingTheProducerLock(t *testing.T, c cluster) scenario {
	client := dial(t, amqp.list(c, 0))
	stream := declare(t, client, ledLocally)
	producer := newProducer(t, client, stream, named)
	require.NoError(t, producer.Publish(within(t), numbered(1)))

	return scenario{sidename.For("producer-lock", stream, named.Name), func(t *testing.T) {
		require.NoError(t, producer.Publish(within(t), numbered(2)))
		assert.Positive(t, producer.Stats().Reconnects)
		reader := follow(t, client, stream, streams.ReaderConfig{})
		assert.Equal(t, []string{"1", "2"}, []string{reader.next(t), reader.next(t)})
	}}
}

func keepingTheProducerLock(t *testing.T, c cluster) scenario {
	// The lock's queue is led by the node of its first user.
	first := dial(t, amqp.list(c, 0))
	stream := declare(t, first, ledLocally)
	require.NoError(t, newProducer(t, first, stream, named).Close())
	holder := newProducer(t, dial(t, c.Nodes[1].AMQPURL()), stream, named)
	require.NoError(t, holder.Publish(within(t), numbered(1)))

	return scenario{sidename.For("producer-lock", stream, named.Name), func(t *testing.T) {
		require.NoError(t, holder.Publish(within(t), numbered(2)))
		other := dial(t, c.Nodes[2].AMQPURL())
		brief, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := other.NewProducer(brief, stream, named)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		require.NoError(t, holder.Close())
		assert.EqualValues(t, 2, newProducer(t, other, stream, named).LastSequence())
	}}
}

func takingOverTheGroupLock(t *testing.T, c cluster) scenario {
	survivor := dial(t, c.Nodes[1].AMQPURL())
	stream := declare(t, survivor, streams.StreamConfig{})
	producer := newProducer(t, survivor, stream, streams.ProducerConfig{Deduplicate: true})
	config := streams.ReaderConfig{Name: "group", SingleActive: true}
	// With one URL, this member cannot come back on another node.
	active := follow(t, dial(t, c.Nodes[0].AMQPURL()), stream, config)
	publish(t, producer, "before")
	require.Equal(t, "before", active.next(t))
	standby := follow(t, survivor, stream, config)
	await(t, func() error {
		places, err := survivor.Checkpoints(within(t), streams.ReaderRef{Stream: stream, Name: config.Name})
		if err == nil && slices.ContainsFunc(places, func(p streams.Place) bool { return p.Checkpoint == nil || p.Checkpoint.Next == 0 }) {
			err = fmt.Errorf("the checkpoint is not saved: %+v", places)
		}
		return err
	})

	return scenario{sidename.For("reader-lock", stream, config.Name), func(t *testing.T) {
		publish(t, producer, "after")
		assert.Equal(t, "after", standby.next(t))
		assert.Empty(t, active.bodies)
	}}
}
