//go:build chaos

package cluster_test

import (
	"testing"

	"github.com/runnel/runnel/integration/testbroker"
)

func longTrial(routes ...route) trial {
	return trial{routes: routes, burst: 25, kills: 2, restarts: 3}
}

// This one has the broker's default settings.
func TestChaosGroupsByURLList(t *testing.T) {
	longTrial(route{protocol: native}, route{protocol: amqp}).run(t, clusterWith(t, testbroker.Options{}))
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

func TestChaosTwoHundredPartitions(t *testing.T) {
	wideStream{partitions: 200, connections: 10}.run(t)
}
