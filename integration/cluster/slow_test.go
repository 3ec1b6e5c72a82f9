package cluster_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// The broker closes a native connection that does not answer a step-down, and an AMQP
// channel that does not acknowledge a delivery.
func TestAHandlerThatOutlastsTheBrokersTimeouts(t *testing.T) {
	const timeout = 5 * time.Second
	c := sharedCluster(t)
	setEnv(t, c.Nodes[0], "rabbitmq_stream", "request_timeout", timeout, time.Minute)
	setEnv(t, c.Nodes[0], "rabbit", "consumer_timeout", timeout, 30*time.Minute)
	setEnv(t, c.Nodes[0], "rabbit", "channel_tick_interval", time.Second, time.Minute)
	slowHandler{takes: 2*timeout + 2*time.Second, stepDownWait: 500 * time.Millisecond}.run(t, c.Broker)
}

// pauseOn has more messages waiting than the reader may take in.
func (s slowHandler) pauseOn(t *testing.T, p protocol, node *testbroker.Node) {
	client := dial(t, p.url(node))
	stream := declare(t, client, streams.StreamConfig{})
	producer := newProducer(t, client, stream, streams.ProducerConfig{})
	var changes atomic.Int32
	reader := follow(t, dial(t, p.url(node)), stream, streams.ReaderConfig{
		Name: "group", SingleActive: true, Prefetch: 2, OnActive: func(string, bool) { changes.Add(1) },
	})
	publish(t, producer, "before")
	require.Equal(t, "before", reader.next(t))
	reader.Pause()
	for n := range 20 {
		publish(t, producer, strconv.Itoa(n))
	}
	time.Sleep(s.takes)
	require.Empty(t, reader.bodies)
	reader.Resume()
	for n := range 20 {
		require.Equal(t, strconv.Itoa(n), reader.next(t))
	}
	assert.EqualValues(t, 1, changes.Load(), "it kept its partition")
	assert.Zero(t, reader.Stats(within(t)).Reconnects)
}

// setEnv changes a setting on every node, for connections made until the test ends.
func setEnv(t *testing.T, node *testbroker.Node, application, key string, value, usual time.Duration) {
	const everywhere = `{_, []} = rpc:multicall(rabbit_nodes:list_running(), application, set_env, [%s, %s, %d]).`
	eval(t, node, everywhere, application, key, value.Milliseconds())
	t.Cleanup(func() { eval(t, node, everywhere, application, key, usual.Milliseconds()) })
}

// A slowHandler is at work on one of two partitions when a second member joins.
type slowHandler struct{ takes, stepDownWait time.Duration }

type impatient struct {
	transport.Transport
	stepDownWait time.Duration
}

func (i impatient) Unwrap() transport.Transport { return i.Transport }

func (i impatient) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	config.StepDownWait = i.stepDownWait
	return i.Transport.(transport.Elector).Join(ctx, config)
}

func (s slowHandler) run(t *testing.T, b *testbroker.Broker) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		t.Run("and returns", func(t *testing.T) {
			t.Parallel()
			s.runOn(t, p, b.Nodes[0], false)
		})
		t.Run("or a pause does", func(t *testing.T) {
			t.Parallel()
			s.pauseOn(t, p, b.Nodes[0])
		})
		t.Run("and its client dies", func(t *testing.T) {
			t.Parallel()
			s.runOn(t, p, b.Nodes[0], true)
		})
	})
}

func (s slowHandler) runOn(t *testing.T, p protocol, node *testbroker.Node, dies bool) {
	admin := dial(t, p.url(node))
	stream := declare(t, admin, streams.StreamConfig{Partitions: 2})
	kept, moving := transport.PartitionName(stream, 0), transport.PartitionName(stream, 1)
	toKept, toMoving := newProducer(t, admin, kept, streams.ProducerConfig{}), newProducer(t, admin, moving, streams.ProducerConfig{})

	var lostKept atomic.Bool
	link := dial(t, p.url(node)).Transport()
	client := streams.New(impatient{link, s.stepDownWait}, streams.WithCloseTimeout(patience), streams.WithLogger(slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { client.Close() })
	config := streams.ReaderConfig{Name: "group", SingleActive: true, From: streams.First()}
	watched := config
	watched.OnActive = func(partition string, active bool) {
		if partition == kept && !active {
			lostKept.Store(true)
		}
	}
	reader, err := client.NewReader(within(t), stream, watched)
	require.NoError(t, err)
	first := &follower{Reader: reader, bodies: make(chan string, 100), stopped: make(chan struct{})}
	busy, finish := context.WithCancel(t.Context())
	defer finish()
	go func() {
		defer close(first.stopped)
		first.err = reader.Run(context.Background(), func(_ context.Context, m *streams.Message) error {
			first.bodies <- string(m.Body)
			if string(m.Body) == "slow" {
				<-busy.Done()
			}
			return nil
		})
	}()
	publish(t, toKept, "before")
	require.Equal(t, "before", first.next(t))
	publish(t, toMoving, "slow")
	publish(t, toMoving, "behind it")
	require.Equal(t, "slow", first.next(t))

	second := follow(t, dial(t, p.url(node)), stream, config)
	time.Sleep(s.takes)
	publish(t, toKept, "meanwhile")
	require.Empty(t, second.bodies, "the second member handled something")
	require.Equal(t, "meanwhile", first.next(t))
	require.False(t, lostKept.Load(), "the first member lost its other partition")

	if dies {
		require.NoError(t, link.Close())
		for second.next(t) != "slow" { // the other partition may repeat its last
			continue
		}
		return
	}
	finish()
	assert.Equal(t, "behind it", second.next(t))
	assert.Empty(t, first.bodies)
	assert.False(t, lostKept.Load(), "the first member lost its other partition")
}
