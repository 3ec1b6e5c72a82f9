package pauses

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/integration/testbroker"
)

// WakeStaleClients pauses a producer or a member until a successor has done its work
// and closed, so that nobody is left to repair what it does on waking.
func WakeStaleClients(t *testing.T, broker *testbroker.Broker) {
	// Unlike Parallel, this is not limited by the number of processors.
	var all sync.WaitGroup
	defer all.Wait()
	for _, first := range protocols {
		for _, second := range protocols {
			run := func(r role, test func(w *workload, first, second protocol)) {
				name := string(first + " " + protocol(r) + " replaced over " + second)
				all.Go(func() {
					t.Run(name, func(t *testing.T) {
						w := newWorkload(t, broker, name, "checkpoint", "sequence")
						// The other transport need not wait for the links to break, so the
						// client wakes with no sign that anything has happened.
						if first != second {
							w.heartbeat = patience
						}
						test(w, first, second)
					})
				})
			}
			run(producer, wakeStaleProducer)
			if first != second {
				run(member, wakeStaleMember)
			}
		}
	}
}

func wakeStaleProducer(w *workload, first, second protocol) {
	stale := w.start(producer, first)
	w.awaitWork(stale)
	stale.pause()
	successor := w.start(producer, second)
	// Far enough that the stale producer cannot catch up before it is stopped.
	await(w.t, "the successor to get ahead", func() bool {
		return successor.last(confirmed).To > stale.last(confirmed).To+100*sendBurst || !successor.running()
	})
	successor.stop()
	stale.resume()
	stale.awaitEnd(nameTaken)

	// Over AMQP the sequence record is all there is to go by.
	third := w.start(producer, amqp)
	w.awaitWork(third)
	assert.GreaterOrEqual(w.t, third.last(opened).To, successor.last(confirmed).To, "LastSequence")
	result := w.finish(w.start(member, first))
	if first == second { // The transports' locks cannot see each other.
		w.assertStoredOnce(result)
	}
}

func wakeStaleMember(w *workload, first, second protocol) {
	w.start(producer, native)
	stale := w.start(member, first)
	w.awaitWork(stale)
	await(w.t, "the member to have something to save", func() bool { return stale.last(handled).To > stale.last(swap).To })
	stale.pause()
	successor := w.start(member, second)
	await(w.t, "the successor to read on", func() bool {
		return successor.last(handled).To > stale.last(handled).To+100*sendBurst || !successor.running()
	})
	successor.stop()
	stale.resume()
	stale.awaitEnd(mixedGroup)

	third := w.start(member, second)
	await(w.t, "the third member to start", third.holds)
	assert.Equal(w.t, successor.last(handled).To+1, third.last(claim).To, "the checkpoint")
	w.assertStoredOnce(w.finish(third))
}
