package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/internal/cli"
	"github.com/runnel/runnel/internal/cli/doctor"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

// TestWhileANodeIsDrained drains the first node once for all scenarios. It goes on
// leading their streams, and every URL list starts with it.
func TestWhileANodeIsDrained(t *testing.T) {
	c := sharedCluster(t)
	target, checks := c.Nodes[0], map[string]func(*testing.T){}
	admin := dial(t, target.NativeURL())
	var led []string
	for _, p := range protocols {
		for name, scenario := range map[string]func(*testing.T, drainScene) func(*testing.T){
			"running links carry on":        runningThroughADrain,
			"a named reader resumes":        resumingInADrain,
			"a group hands over":            handingOverInADrain,
			"an exclusive name passes on":   passingANameOnInADrain,
			"new streams work":              declaringInADrain,
			"doctor tells the nodes apart":  examiningADrain,
			"a stream on that node is told": usingALoneReplicaInADrain,
		} {
			s := drainScene{cluster: c, protocol: p, admin: admin, led: &led}
			checks[string(p)+"/"+name] = scenario(t, s)
		}
	}
	awaitReplicas(t, target)

	drain(t, target)

	queues := listQueues(t, c.Nodes[1])
	for _, stream := range led {
		require.Equal(t, target.Name, queues[stream].Leader, stream)
	}
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

type drainScene struct {
	cluster
	protocol
	admin *streams.Client // on the first node
	led   *[]string
}

func (s drainScene) dial(t *testing.T) *streams.Client { return dial(t, s.list(s.cluster, 0)) }

// stream returns a stream that the first node leads, as it does these kinds of side
// stream for the name.
func (s drainScene) stream(t *testing.T, name string, kinds ...string) string {
	stream := declare(t, s.admin, ledLocally)
	*s.led = append(*s.led, stream)
	for _, kind := range kinds {
		side := sidename.For(kind, stream, name)
		require.NoError(t, s.admin.Declare(within(t), side, ledLocally))
		t.Cleanup(func() { require.NoError(t, s.admin.Delete(within(t), side)) })
		*s.led = append(*s.led, side)
	}
	return stream
}

func runningThroughADrain(t *testing.T, s drainScene) func(*testing.T) {
	stream, client := s.stream(t, ""), s.dial(t)
	producer, reader := newProducer(t, client, stream, streams.ProducerConfig{}), follow(t, client, stream, streams.ReaderConfig{})
	publish(t, producer, "before")
	require.Equal(t, "before", reader.next(t))
	return func(t *testing.T) {
		publish(t, producer, "after")
		assert.Equal(t, "after", reader.next(t))
		publish(t, newProducer(t, client, stream, streams.ProducerConfig{}), "from a new producer")
		assert.Equal(t, "from a new producer", reader.next(t))
	}
}

func resumingInADrain(t *testing.T, s drainScene) func(*testing.T) {
	config := streams.ReaderConfig{Name: "reader"}
	stream := s.stream(t, config.Name, "checkpoint")
	readOn := func(t *testing.T, body string) {
		client := s.dial(t)
		publish(t, newProducer(t, client, stream, streams.ProducerConfig{}), body)
		reader := follow(t, client, stream, config)
		require.Equal(t, body, reader.next(t))
		require.NoError(t, reader.Close())
	}
	readOn(t, "before")
	return func(t *testing.T) {
		readOn(t, "after")
		readOn(t, "later")
		client := s.dial(t)
		await(t, func() error { // the end comes from a replica
			extents, err := client.Extents(within(t), stream)
			require.NoError(t, err)
			if extents[0].Next < 3 {
				return fmt.Errorf("the extent is %v", extents)
			}
			return nil
		})
		end, err := client.Transport().End(within(t), stream)
		require.NoError(t, err)
		assert.False(t, end.Exact)
		assert.Equal(t, s.protocol == native, end.LeaderHidden)
	}
}

func handingOverInADrain(t *testing.T, s drainScene) func(*testing.T) {
	config := streams.ReaderConfig{Name: "group", SingleActive: true}
	stream := s.stream(t, config.Name, "checkpoint", "group")
	return func(t *testing.T) {
		producer := newProducer(t, s.dial(t), stream, streams.ProducerConfig{})
		first := follow(t, s.dial(t), stream, config)
		publish(t, producer, "first")
		require.Equal(t, "first", first.next(t))
		second := follow(t, s.dial(t), stream, config)
		require.NoError(t, first.Close())
		publish(t, producer, "second")
		assert.Equal(t, "second", second.next(t))
	}
}

func passingANameOnInADrain(t *testing.T, s drainScene) func(*testing.T) {
	config := streams.ProducerConfig{Name: "writer", Exclusive: true}
	stream := s.stream(t, config.Name, "sequence")
	first := newProducer(t, s.dial(t), stream, config)
	require.NoError(t, first.Publish(within(t), numbered(1)))
	return func(t *testing.T) {
		require.NoError(t, first.Publish(within(t), numbered(2)))
		client := s.dial(t)
		soon, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := client.NewProducer(soon, stream, config)
		require.ErrorIs(t, err, context.DeadlineExceeded, "the name is held")

		require.NoError(t, first.Close())
		second := newProducer(t, client, stream, config)
		assert.EqualValues(t, 2, second.LastSequence())
		assert.NoError(t, second.Publish(within(t), numbered(3)))
	}
}

func declaringInADrain(t *testing.T, s drainScene) func(*testing.T) {
	existing := s.stream(t, "")
	return func(t *testing.T) {
		client, same := s.dial(t), ledLocally
		same.MaxAge = time.Hour
		require.NoError(t, client.Declare(within(t), existing, same))
		roundTrip(t, client, declare(t, client, streams.StreamConfig{}))
		roundTrip(t, client, declare(t, client, streams.StreamConfig{Partitions: 2}))
	}
}

func examiningADrain(t *testing.T, s drainScene) func(*testing.T) {
	stream := s.stream(t, "")
	examine := func(t *testing.T, node *testbroker.Node, args ...string) (report doctor.Report) {
		var output strings.Builder
		cli.Run(within(t), append([]string{"doctor", "--format=json", "--url", s.url(node)}, args...), cli.Process{Stdout: &output, Stderr: io.Discard})
		require.NoError(t, json.Unmarshal([]byte(output.String()), &report), output.String())
		return report
	}
	return func(t *testing.T) {
		report := examine(t, s.Nodes[1], stream)
		assert.True(t, report.OK, report)
		report = examine(t, s.Nodes[0])
		assert.False(t, report.OK)
		assert.Contains(t, report.Steps[len(report.Steps)-1].Remedy, "rabbitmq-upgrade revive")
	}
}

func usingALoneReplicaInADrain(t *testing.T, s drainScene) func(*testing.T) {
	stream := declare(t, s.admin, onOneNode)
	return func(t *testing.T) {
		client := s.dial(t)
		publish(t, newProducer(t, client, stream, streams.ProducerConfig{}), "any node takes this")
		assert.ErrorContains(t, failToRead(t, client, stream), "down or drained")

		extents, err := s.admin.Extents(within(t), stream)
		require.NoError(t, err, "a native connection to the drained node stays open")
		assert.EqualValues(t, 1, extents[0].Next)
	}
}
