package faults_test

import (
	"hash/fnv"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/runnel/runnel/integration/faultproxy"
)

// seeded gives each test its own choices, the same in every run.
func seeded(tb testing.TB) *rand.Rand {
	name := fnv.New64a()
	name.Write([]byte(tb.Name()))
	return rand.New(rand.NewPCG(name.Sum64(), 1))
}

// handshakeBytes is about what the broker sends in either protocol's handshake.
const handshakeBytes = 500

// A cut is a fault that has been set for a proxiedClient, and may be yet to strike.
type cut struct {
	proxiedClient *proxiedClient
	before        int64
}

// cutSomehow picks a way to break a link that is about to carry at least so many
// bytes of messages in one direction.
func (v *proxiedClient) cutSomehow(random *rand.Rand, messages faultproxy.Direction, bytes int) cut {
	c := cut{v, v.reconnects.Load()}
	replies := faultproxy.ToClient
	if messages == faultproxy.ToClient {
		replies = faultproxy.ToBroker
	}
	switch random.IntN(6) {
	case 0:
		v.proxy.Cut()
	case 1: // what is written meanwhile is lost
		v.proxy.Stall()
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		v.proxy.Cut()
		v.proxy.Resume()
	case 2:
		v.proxy.CutHandshakes(1+random.IntN(2), random.IntN(handshakeBytes))
		v.proxy.CutAfter(messages, random.IntN(bytes))
	case 3: // inside a confirm or a credit
		v.proxy.CutAfter(replies, random.IntN(16))
	default:
		v.proxy.CutAfter(messages, random.IntN(bytes))
	}
	return c
}

// awaitRecovery waits for the reconnect that proves the cut. If the proxiedClient runs
// out of work first, the cut hit a side connection or nothing, and all are cut.
func (c cut) awaitRecovery(tb testing.TB, idle func() bool) {
	tb.Helper()
	recovered := func() bool { return c.proxiedClient.reconnects.Load() > c.before }
	await(tb, "the cut to strike", func() bool { return recovered() || idle() })
	if !recovered() {
		c.proxiedClient.proxy.Cut()
		await(tb, "a reconnect", recovered)
	}
}
