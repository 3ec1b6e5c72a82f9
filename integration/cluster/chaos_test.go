//go:build chaos

package cluster_test

import (
	"testing"
	"time"

	"github.com/runnel/runnel/integration/pauses"
	"github.com/runnel/runnel/integration/testbroker"
)

func longTrial(routes ...route) trial {
	return trial{routes: routes, burst: 25, kills: 2, restarts: 3}
}

// This one has the broker's default settings.
func TestChaosGroupsByURLList(t *testing.T) {
	longTrial(route{protocol: native}, route{protocol: amqp}).run(t, clusterWith(t, testbroker.Options{}))
}

func TestChaosRollingUpgrade(t *testing.T) {
	trial{routes: []route{{protocol: native}, {protocol: amqp}}, burst: 10, drains: 3, upgrades: 3}.run(t, sharedCluster(t))
}

func TestChaosGroupsBehindALoadBalancer(t *testing.T) {
	longTrial(route{native, true}, route{amqp, true}).run(t, sharedCluster(t))
}

// A setting changed at run time would not outlive a restart, so this cluster is
// booted with it.
func TestChaosGroupsWithAnUnusableAdvertisedAddress(t *testing.T) {
	c := clusterWith(t, testbroker.Options{AdvertisedHost: unusableHost, GroupTimeout: groupTimeout})
	longTrial(route{protocol: native}, route{native, true}, route{amqp, true}).run(t, c)
}

// The broker and the members keep their default timeouts.
func TestChaosAHandlerOfOverTwoMinutes(t *testing.T) {
	slowHandler{takes: 135 * time.Second}.run(t, testbroker.New(t, testbroker.Options{}))
}

func TestChaosTwoHundredPartitions(t *testing.T) {
	wideStream{partitions: 200, connections: 10}.run(t)
}

func TestChaosPausesOfClientsAndNodes(t *testing.T) {
	// By default the nodes wait a minute for one that is silent.
	c := clusterWith(t, testbroker.Options{GroupTimeout: groupTimeout, Config: "net_ticktime = 10"})
	t.Run("stale clients", func(t *testing.T) { pauses.WakeStaleClients(t, c.Broker) })
	trial := pauses.Start(t, c.Broker)
	trial.PauseHolders()
	trial.PauseAtRandom(75)
	leaders, follower := roles(t, c, trial)
	for _, node := range append(leaders, follower) {
		trial.PauseNode(node, pauses.Short)
		trial.PauseNode(node, pauses.Long)
	}
	for _, node := range append([]*testbroker.Node{follower}, leaders...) {
		awaitReplicas(t, node)
		trial.PauseNodeUntilReplaced(node)
	}
	trial.PauseHolders()
	trial.Finish()
}
