package cluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/transport"
)

func TestGroupsRideOutAKillAndARollingRestart(t *testing.T) {
	trial{routes: []route{{protocol: native}, {protocol: amqp}}, burst: 10, kills: 1, restarts: 3}.run(t, sharedCluster(t))
}

func TestGroupsRideOutADrain(t *testing.T) {
	trial{routes: []route{{protocol: native}, {protocol: amqp}}, burst: 2, drains: 1}.run(t, sharedCluster(t))
}

func TestGroupsBehindALoadBalancer(t *testing.T) {
	t.Parallel()
	trial{routes: []route{{native, true}, {amqp, true}}, burst: 10}.run(t, sharedCluster(t))
}

// A trial takes a workload on each route through clean hand-overs, and then all
// of them through the same faults.
type trial struct {
	routes          []route
	burst           int
	kills, restarts int
	// A drain ends with a revive, and an upgrade is a drain that ends with a restart.
	drains, upgrades int
}

func (tr trial) run(t *testing.T, c cluster) {
	var workloads []*workload
	for _, r := range tr.routes {
		workloads = append(workloads, startWorkload(t, c, r, tr.burst))
	}
	for _, w := range workloads {
		handOverCleanly(w)
	}
	for range tr.kills {
		// One kill nearly always takes a leader from every workload.
		for spared := workloads; len(spared) > 0; {
			var target *testbroker.Node
			target, spared = chooseTarget(t, c, spared)
			rideOutKill(t, target, workloads)
		}
	}
	for i := range tr.drains {
		node := c.Nodes[i%len(c.Nodes)]
		awaitReplicas(t, node)
		revive := rideOutDrain(t, node, workloads)
		revive()
		for _, w := range workloads {
			w.awaitGroup()
		}
	}
	for i := range tr.restarts + tr.upgrades {
		node := c.Nodes[i%len(c.Nodes)]
		awaitReplicas(t, node)
		if i >= tr.restarts {
			rideOutDrain(t, node, workloads)
		}
		require.NoError(t, node.Restart(within(t)))
		began := time.Now()
		for _, w := range workloads {
			w.awaitGroup()
		}
		t.Logf("restarted %s, and all groups were whole after %v", node.Name, since(began))
	}

	auditor, calm := dial(t, native.list(c, 0)), tr.kills+tr.restarts+tr.drains+tr.upgrades == 0
	for _, w := range workloads {
		stored, handled := w.finish(auditor)
		t.Logf("%v: %d confirmed, %d stored, %d handled; %d duplicates stored, %d repeats, %d producer reconnects", w.route,
			w.sent.Load(), stored.distinct, handled.distinct, stored.duplicates, handled.repeats, w.producer.Stats().Reconnects)
		if w.protocol == native || calm {
			assert.Zero(t, stored.duplicates, "%v: duplicates stored", w.route)
		}
		if calm {
			assert.Zero(t, handled.repeats, "%v: repeats", w.route)
		}
	}
}

// handOverCleanly fills the group, and then replaces an active member.
func handOverCleanly(w *workload) {
	w.awaitGroup()
	for len(w.members) < groupSize {
		w.join()
		w.awaitSpread()
	}
	w.closeBusiest()
	w.awaitSpread()
	w.join()
	w.awaitSpread()
	require.Zero(w.t, w.handled.counts().repeats, "%v: repeats in clean hand-overs", w.route)
}

func rideOutKill(t *testing.T, target *testbroker.Node, workloads []*workload) {
	revive := kill(t, target)
	killed := time.Now()
	for _, w := range workloads {
		w.awaitConfirms()
		t.Logf("%v: confirms within %v of killing %s", w.route, since(killed), target.Name)
	}
	// Native comes last, so that its wait for the broker does not count for AMQP.
	for _, p := range []protocol{amqp, native} {
		for _, w := range workloads {
			if w.protocol == p {
				w.awaitGroup()
				t.Logf("%v: the group whole within %v", w.route, since(killed))
			}
		}
	}
	revive()
	for _, w := range workloads {
		w.awaitGroup()
	}
}

func rideOutDrain(t *testing.T, node *testbroker.Node, workloads []*workload) (revive func()) {
	revive = drain(t, node)
	began := time.Now()
	for _, w := range workloads {
		w.awaitConfirms()
		w.awaitGroup()
	}
	t.Logf("drained %s, and all groups were whole after %v", node.Name, since(began))
	// Native links outlive a drain, so only a new member meets its effect.
	for _, w := range workloads {
		w.closeBusiest()
		w.join()
		w.awaitSpread()
	}
	return revive
}

// chooseTarget returns the node that leads a partition of the most workloads, and
// the other workloads.
func chooseTarget(t *testing.T, c cluster, workloads []*workload) (target *testbroker.Node, spared []*workload) {
	queues := awaitReplicas(t, c.Nodes[0])
	spared = workloads
	for _, node := range c.Nodes {
		others := slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool {
			for i := range partitions {
				if queues[transport.PartitionName(w.stream, i)].Leader == node.Name {
					return true
				}
			}
			return false
		})
		if len(others) < len(spared) {
			target, spared = node, others
		}
	}
	require.NotNil(t, target, "no partition has a leader: %v", queues)
	return target, spared
}

func since(start time.Time) time.Duration { return time.Since(start).Round(100 * time.Millisecond) }
