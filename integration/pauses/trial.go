// Package pauses stops clients and nodes with SIGSTOP, and lets them go on with SIGCONT.
//
// The clients are child processes that report all that Runnel tells them. Afterwards
// that history is held against the stream and its side streams. Packages faults and
// cluster run the trials, on one node and on three.
package pauses

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
)

const (
	// Short is a pause that no connection notices.
	Short = heartbeat / 2
	// Long is a pause after which both ends have given a connection up.
	Long = 4 * heartbeat
	// candidates is how many processes want each producer's name, and each group's stream.
	candidates = 2
)

// A Trial has exclusive producers and a group on each transport, and clients of one
// checkpoint on both. Each of its pauses returns once all are at work again.
type Trial struct {
	t                        *testing.T
	byProtocol               map[protocol]*workload
	store                    *workload
	clientPauses, nodePauses int
}

// Start returns once all are at work.
func Start(t *testing.T, broker *testbroker.Broker) *Trial {
	tr := &Trial{t: t, byProtocol: map[protocol]*workload{}, store: newWorkload(t, broker, "both transports")}
	for _, p := range protocols {
		w := newWorkload(t, broker, string(p), "checkpoint", "sequence")
		tr.byProtocol[p] = w
		for range candidates {
			w.start(member, p)
			tr.store.start(storeClient, p)
		}
	}
	tr.awaitRecovery()
	return tr
}

// Streams returns the names of the streams that the producers write.
func (tr *Trial) Streams() []string {
	return []string{tr.byProtocol[native].stream, tr.byProtocol[amqp].stream}
}

// running first replaces the producers that have lost the name.
func (tr *Trial) running() []*process {
	all := tr.store.running(storeClient)
	for _, p := range protocols {
		w := tr.byProtocol[p]
		for len(w.running(producer)) < candidates {
			w.start(producer, p)
		}
		all = slices.Concat(all, w.running(producer), w.running(member))
	}
	return all
}

// awaitProgress waits until, of the processes that are awake, each client of the
// store has written, and each name and group has one holder, which has written.
func (tr *Trial) awaitProgress() (holders []*process) {
	tr.t.Helper()
	since := now()
	for _, p := range protocols {
		for _, r := range []role{producer, member} {
			var found []*process
			await(tr.t, "one "+string(p)+" "+string(r)+" to work", func() bool {
				tr.running()
				found = slices.DeleteFunc(tr.byProtocol[p].running(r), func(p *process) bool { return p.paused || !p.holds() })
				return len(found) == 1 && found[0].workedSince(since)
			})
			holders = append(holders, found...)
		}
	}
	return holders
}

func (tr *Trial) awaitRecovery() {
	tr.t.Helper()
	since := now()
	tr.awaitProgress()
	for _, p := range tr.store.processes {
		await(tr.t, p.Name+" to work", func() bool { return p.workedSince(since) || !p.running() })
	}
}

// PauseHolders pauses each name's holder, each active member and a client of the store
// on each transport: for a short time, and then until others have taken over.
func (tr *Trial) PauseHolders() {
	for _, wait := range []func(){func() { time.Sleep(Short) }, func() { tr.awaitProgress() }} {
		chosen := tr.awaitProgress()
		for _, p := range chosen {
			tr.pause(p)
		}
		for i := range protocols {
			p := tr.store.processes[i*candidates]
			since := now()
			await(tr.t, p.Name+" to be amid its calls", func() bool { return p.last(load, save, swap).At > since })
			tr.pause(p)
			chosen = append(chosen, p)
		}
		wait()
		for _, p := range chosen {
			p.resume()
		}
		tr.awaitRecovery()
	}
}

func (tr *Trial) pause(p *process) {
	p.pause()
	tr.clientPauses++
}

// PauseAtRandom pauses or wakes any client at each step, so that pauses of all lengths
// overlap, and catch processes while they start or take over.
func (tr *Trial) PauseAtRandom(steps int) {
	seed := rand.Uint64()
	tr.t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for range steps {
		all := tr.running()
		if p := all[random.IntN(len(all))]; p.paused {
			p.resume()
		} else {
			tr.pause(p)
		}
		// A pause then lasts for Long on average.
		time.Sleep(time.Duration(random.Int64N(2 * int64(Long) / int64(len(all)))))
	}
	for _, p := range tr.running() {
		p.resume()
	}
	tr.awaitRecovery()
}

// PauseNode pauses a node for a time.
func (tr *Trial) PauseNode(node *testbroker.Node, length time.Duration) {
	tr.whilePaused(node, func() { time.Sleep(length) })
}

// PauseNodeUntilReplaced pauses a node until the producers and groups work without it.
func (tr *Trial) PauseNodeUntilReplaced(node *testbroker.Node) {
	tr.whilePaused(node, func() {
		began := time.Now()
		time.Sleep(Long)
		tr.awaitProgress()
		tr.t.Logf("all worked without %s after %v", node.Name, time.Since(began).Round(time.Second))
	})
}

func (tr *Trial) whilePaused(node *testbroker.Node, wait func()) {
	require.NoError(tr.t, node.Pause())
	tr.nodePauses++
	resume := sync.OnceFunc(func() { assert.NoError(tr.t, node.Resume()) })
	defer resume()
	wait()
	resume()
	tr.awaitRecovery()
}

// Finish stops the processes, checks their history, and logs the counts.
func (tr *Trial) Finish() {
	tr.t.Logf("%d pauses of clients, and %d of nodes", tr.clientPauses, tr.nodePauses)
	for _, p := range tr.store.running(storeClient) {
		p.stop()
	}
	tr.store.checkStore()
	for _, p := range protocols {
		w := tr.byProtocol[p]
		w.assertStoredOnce(w.finish(w.running(member)...))
	}
}
