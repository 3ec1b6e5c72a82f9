// Package transporttest is the conformance suite that every backend passes. It
// checks the contracts of package transport, and the behaviour that programs
// see through package streams.
package transporttest

import (
	"reflect"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/runnel/runnel/transport"
)

// Config describes the backend under test.
type Config struct {
	// Open connects, or fails the test. Each call with the same t gives another
	// client of the same broker. It is called from several goroutines at once, and
	// the suite closes what it returns.
	Open func(t *testing.T) transport.Transport
	// Lacks lists what the backend cannot do. The suite checks that it is refused
	// with errors.ErrUnsupported.
	Lacks []Feature
	// TellsStoredAt says that the backend knows when a message was stored.
	TellsStoredAt bool
}

// Feature is something that a backend may lack.
type Feature string

// The features that a backend may lack.
const (
	// Compression is publishing compressed entries.
	Compression Feature = "compression"
	// OffsetTracking is transport.OffsetTracker.
	OffsetTracking Feature = "offset tracking"
	// PartitionNames is declaring partitions that are not named after their keys.
	PartitionNames Feature = "partition names"
	// Placement is declaring Replicas, FilterBytes and the locator "client-local".
	Placement Feature = "placement"
	// SingleActive is transport.Elector.
	SingleActive Feature = "single active consumer"
	// Spellings is declaring an age in the unit given. Nothing is refused without
	// it: equal ages are then the same declaration.
	Spellings Feature = "spellings"
	// Spreading is sharing a super stream's partitions evenly in a group. It needs
	// an Elector that is a Spreader or chooses the longest waiter. Nothing is refused
	// without it: each partition still has one active member.
	Spreading Feature = "spreading"
)

// concurrency does not follow the number of cores, because the tests mostly wait.
const concurrency = 8

// Run runs the suite, and then checks that it left no goroutine behind. So no
// other test may run in parallel with it, and the broker must be started first.
func Run(t *testing.T, config Config) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	cleaner := config.Open(t)
	defer cleaner.Close()

	slots := make(chan struct{}, concurrency)
	var all sync.WaitGroup
	for name, topic := range topics() {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				runTopic(t, topic, func(t *testing.T, test func(*fixture)) {
					test(newFixture(t, config, cleaner))
				}, slots)
			})
		})
	}
	all.Wait()
}

// runTopic runs each exported method of topic as a subtest.
func runTopic(t *testing.T, topic any, run func(*testing.T, func(*fixture)), slots chan struct{}) {
	var all sync.WaitGroup
	for method, test := range reflect.ValueOf(topic).Methods() {
		all.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			t.Run(method.Name, func(t *testing.T) { run(t, test.Interface().(func(*fixture))) })
		})
	}
	all.Wait()
}

func topics() map[string]any {
	return map[string]any{
		"Bindings":     bindingTests{},
		"Bundles":      bundleTests{},
		"Checkpoints":  checkpointTests{},
		"Concurrency":  concurrencyTests{},
		"Control":      controlTests{},
		"Crashes":      crashTests{},
		"Failures":     failureTests{},
		"Pipes":        pipeTests{},
		"Exclusive":    exclusiveTests{},
		"Fencing":      fencingTests{},
		"Filters":      filterTests{},
		"Forwarding":   forwardingTests{},
		"Handlers":     handlerTests{},
		"Progress":     progressTests{},
		"Reader":       readerTests{},
		"Repairs":      repairTests{},
		"Retention":    retentionTests{},
		"Sequences":    sequenceTests{},
		"SingleActive": groupTests{},
		"Split":        splitTests{},
		"SuperStreams": superStreamTests{},
		"Declare":      declareTests{},
		"Links":        linkTests{},
		"Messages":     messageTests{},
		"Positions":    positionTests{},
		"Producer":     producerTests{},
	}
}
