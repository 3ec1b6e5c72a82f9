package cluster_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

// The holder of a lock checks it at every heartbeat.
const (
	quickHeartbeat = "?heartbeat=3"
	threeChecks    = 12 * time.Second
)

// A groupMember is a follower in a group, which reports each change of its role.
type groupMember struct {
	*follower
	lock  string
	roles chan bool
}

func joinGroup(t *testing.T, client *streams.Client, stream string) groupMember {
	m := groupMember{lock: sidename.For("reader-lock", stream, "group"), roles: make(chan bool, 100)}
	m.follower = follow(t, client, stream, streams.ReaderConfig{
		Name: "group", SingleActive: true, OnActive: func(_ string, active bool) { m.roles <- active },
	})
	return m
}

func (m groupMember) becomes(t *testing.T, active bool) {
	t.Helper()
	select {
	case role := <-m.roles:
		require.Equal(t, active, role)
	case <-within(t).Done():
		t.Fatal("the member's role did not change")
	}
}

// isolate parts a node from the others for three seconds, while its clients stay
// connected.
func isolate(t *testing.T, node *testbroker.Node) {
	t.Cleanup(func() { require.NoError(t, node.Restart(context.Background())) }) // RabbitMQ 3.13 does not heal alone
	eval(t, node, `Others = nodes(),
		[erlang:set_cookie(N, apart) || N <- Others], [erlang:disconnect_node(N) || N <- Others], timer:sleep(3000),
		[erlang:set_cookie(N, erlang:get_cookie()) || N <- Others], [net_adm:ping(N) || N <- Others].`)
}

// The broker passes the lock on, and tells the old holder nothing.
func TestAnAMQPMemberStepsDownAfterASplitTookItsLock(t *testing.T) {
	c := sharedCluster(t)
	near, far := dial(t, c.Nodes[1].AMQPURL()), dial(t, c.Nodes[0].AMQPURL()+quickHeartbeat)
	stream := declare(t, near, ledLocally)
	// The lock's queue is led by the node of its first user.
	first := joinGroup(t, near, stream)
	first.becomes(t, true)
	require.NoError(t, first.Close())
	old := joinGroup(t, far, stream)
	old.becomes(t, true)
	successor := joinGroup(t, near, stream)
	require.Equal(t, c.Nodes[1].Name, awaitReplicas(t, c.Nodes[1])[old.lock].Leader)

	isolate(t, c.Nodes[0])

	successor.becomes(t, true)
	old.becomes(t, false)
	publish(t, newProducer(t, near, stream, streams.ProducerConfig{Deduplicate: true}), "after")
	assert.Equal(t, "after", successor.next(t))
	assert.Empty(t, old.bodies)
}

func TestAnAMQPMemberKeepsItsLockThroughItsChecks(t *testing.T) {
	t.Parallel()
	node := sharedCluster(t).Nodes[0]
	client := dial(t, node.AMQPURL()+quickHeartbeat)
	stream := declare(t, client, streams.StreamConfig{})
	holder := joinGroup(t, client, stream)
	holder.becomes(t, true)
	standby := joinGroup(t, client, stream)

	time.Sleep(threeChecks)
	assert.Empty(t, holder.roles)
	assert.Empty(t, standby.roles)
	assert.Contains(t, []int{1, 2, 3}, listQueues(t, node)[holder.lock].Messages, "at most a token from each member, and one being traded")
	require.NoError(t, holder.Close())
	standby.becomes(t, true)
}

// The broker refuses other arguments for a lock that an earlier release declared.
func TestTheArgumentsOfALockNeverChange(t *testing.T) {
	t.Parallel()
	node := sharedCluster(t).Nodes[0]
	client := dial(t, node.AMQPURL())
	stream := declare(t, client, streams.StreamConfig{})
	newProducer(t, client, stream, named)
	holder := joinGroup(t, client, stream)
	holder.becomes(t, true)

	queues := listQueues(t, node)
	for _, lock := range []string{holder.lock, sidename.For("producer-lock", stream, named.Name)} {
		assert.ElementsMatch(t, [][3]any{
			{"x-queue-type", "longstr", "quorum"},
			{"x-single-active-consumer", "bool", true},
			{"x-expires", "long", 600_000.0},
			{"x-consumer-timeout", "long", 31_536_000_000.0},
			{"x-delivery-limit", "long", 2_147_483_647.0},
			{"x-consumer-disconnected-timeout", "long", 1000.0},
		}, queues[lock].Arguments, lock)
	}
}
