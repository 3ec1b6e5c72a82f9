package pauses

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

// patience limits every wait for something that must happen.
const patience = 2 * time.Minute

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// within returns a context for one step, which also works during cleanup.
func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

type protocol string

const (
	native protocol = "native"
	amqp   protocol = "amqp"
)

var protocols = []protocol{native, amqp}

// urls lists all nodes, beginning with the one at index first.
func (p protocol) urls(broker *testbroker.Broker, first int) string {
	var urls []string
	for i := range broker.Nodes {
		node := broker.Nodes[(first+i)%len(broker.Nodes)]
		urls = append(urls, map[protocol]string{native: node.NativeURL(), amqp: node.AMQPURL()}[p])
	}
	return strings.Join(urls, ",")
}

// A workload is a stream, and all the processes that have used it.
type workload struct {
	t         *testing.T
	broker    *testbroker.Broker
	auditor   *streams.Client
	label     string
	stream    string
	heartbeat time.Duration
	processes []*process
	overAMQP  bool // some producer was
}

// newWorkload declares a stream that the first node leads. The side streams of these
// kinds are declared too, without retention, so that all their records can be checked.
func newWorkload(t *testing.T, broker *testbroker.Broker, label string, kinds ...string) *workload {
	auditor, err := streams.Dial(within(t), native.urls(broker, 0), streams.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, auditor.Close()) })
	w := &workload{t: t, broker: broker, auditor: auditor, label: label, heartbeat: heartbeat, stream: "pauses-" + rand.Text()[:10]}
	names := []string{w.stream}
	for _, kind := range kinds {
		names = append(names, w.sideStream(kind))
	}
	for _, name := range names {
		require.NoError(t, auditor.Declare(within(t), name, streams.StreamConfig{LeaderLocator: "client-local"}))
		t.Cleanup(func() { assert.NoError(t, auditor.Delete(within(t), name)) })
	}
	return w
}

func (w *workload) sideStream(kind string) string { return sidename.For(kind, w.stream, sharedName) }

func (w *workload) start(r role, p protocol) *process {
	n := len(w.processes)
	started := startProcess(w.t, job{
		Role: r, Name: fmt.Sprintf("%s-%s-%d", p, r, n), URL: p.urls(w.broker, n), Stream: w.stream, Heartbeat: w.heartbeat, Number: uint64(n),
	})
	w.processes = append(w.processes, started)
	w.overAMQP = w.overAMQP || r == producer && p == amqp
	return started
}

// running returns the processes in a role that have not ended. Only a producer may
// have ended by itself, and only because it lost the name.
func (w *workload) running(r role) (found []*process) {
	for _, p := range w.processes {
		switch {
		case p.Role != r:
		case p.running():
			found = append(found, p)
		case r == producer:
			p.awaitEnd(nameTaken, succeeded)
		default:
			w.t.Fatalf("%s ended by itself", p.Name)
		}
	}
	return found
}

func (w *workload) awaitWork(p *process) {
	w.t.Helper()
	since := now()
	await(w.t, p.Name+" to work", func() bool {
		require.True(w.t, p.running(), "%s ended", p.Name)
		return p.workedSince(since)
	})
}

func (w *workload) read(stream string) (messages []*streams.Message) {
	reader, err := w.auditor.NewReader(within(w.t), stream, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(w.t, err)
	defer reader.Close()
	for m, err := range reader.Messages(within(w.t)) {
		require.NoError(w.t, err)
		messages = append(messages, m)
	}
	require.NotEmpty(w.t, messages, stream)
	return messages
}

// finish stops the producers, lets the members read to the end, and checks what all were told.
func (w *workload) finish(members ...*process) tally {
	t := w.t
	for _, p := range slices.Backward(w.running(producer)) {
		p.stop(nameTaken)
	}
	stored := w.read(w.stream)
	await(t, "the last message to be handled", func() bool {
		return slices.ContainsFunc(members, func(p *process) bool { return p.last(handled).To >= stored[len(stored)-1].Offset })
	})
	for _, p := range members {
		p.stop()
	}
	result, err := check(w.history(), stored, w.read(w.sideStream("checkpoint")), w.read(w.sideStream("sequence")))
	require.NoError(t, err)
	t.Logf("%s: %+v", w.label, result)
	assert.Zero(t, result.violations, w.label)
	assert.Positive(t, result.Confirmed, w.label)
	w.checkStore()
	return result
}

// assertStoredOnce allows duplicates only where the manual does.
func (w *workload) assertStoredOnce(result tally) {
	if !w.overAMQP || len(w.broker.Nodes) == 1 {
		assert.Zero(w.t, result.Duplicates, "%s: duplicates", w.label)
	}
}

func (w *workload) checkStore() {
	result, counts := linearizable(w.history())
	w.t.Logf("%s: %d calls of the checkpoint store succeeded, %d were fenced and %d failed; linearizable: %s",
		w.label, counts[succeeded], counts[fenced], counts[failed], result)
	assert.Equal(w.t, porcupine.Ok, result, "%s: linearizable", w.label)
	assert.Positive(w.t, counts[succeeded], w.label)
}

// history may be called once all processes have ended.
func (w *workload) history() history {
	h := history{}
	for _, p := range w.processes {
		require.False(w.t, p.running(), p.Name)
		h[p.Name] = p.events
	}
	return h
}
