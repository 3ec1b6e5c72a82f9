package cluster_test

import (
	"testing"

	"github.com/runnel/runnel/integration/pauses"
	"github.com/runnel/runnel/integration/testbroker"
)

func TestPausesOfClientsAndNodes(t *testing.T) {
	c := sharedCluster(t)
	trial := pauses.Start(t, c.Broker)
	trial.PauseHolders()
	leaders, follower := roles(t, c, trial)
	for _, node := range append(leaders, follower) {
		trial.PauseNode(node, pauses.Long)
	}
	trial.Finish()
}

// roles returns the nodes that lead a trial's streams, and one that leads none.
func roles(t *testing.T, c cluster, trial *pauses.Trial) (leaders []*testbroker.Node, follower *testbroker.Node) {
	streams := trial.Streams()
	queues := awaitReplicas(t, c.Nodes[0], streams...)
	for _, node := range c.Nodes {
		if node.Name == queues[streams[0]].Leader || node.Name == queues[streams[1]].Leader {
			leaders = append(leaders, node)
		} else {
			follower = node
		}
	}
	return leaders, follower
}
