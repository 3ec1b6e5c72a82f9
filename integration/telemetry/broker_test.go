package telemetry_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

func TestOnBroker(t *testing.T) {
	node := testbroker.New(t, testbroker.Options{}).Nodes[0]
	for name, via := range map[string]struct{ url, addr, otherURL string }{
		"native": {node.NativeURL(), node.NativeAddr, node.AMQPURL()},
		"amqp":   {node.AMQPURL(), node.AMQPAddr, node.NativeURL()},
	} {
		t.Run(name+"/counts", func(t *testing.T) {
			t.Parallel()
			checkCounts(newRig(t, via.url, nil))
		})
		t.Run(name+"/bundles", func(t *testing.T) {
			t.Parallel()
			checkBundles(newRig(t, via.url, nil))
		})
		t.Run(name+"/trace crosses to the other protocol", func(t *testing.T) {
			t.Parallel()
			r := newRig(t, via.url, nil)
			checkTraceReachesHandler(r, r.dial(via.otherURL))
		})
		t.Run(name+"/reconnects", func(t *testing.T) {
			t.Parallel()
			proxy := faultproxy.New(t, via.addr)
			checkReconnects(newRig(t, proxy.URL(via.url), nil), proxy)
		})
	}
}

func checkBundles(r *rig) {
	producer, err := r.client.NewProducer(r.ctx, r.stream, streams.ProducerConfig{Bundle: true})
	require.NoError(r, err)
	require.NoError(r, producer.Publish(r.ctx, make([]streams.Message, 10)...))
	require.Equal(r, []int64{10}, r.values("messaging.client.sent.messages"))
	require.Equal(r, []int64{10}, r.values("runnel.producer.confirmed.messages"))

	reader := r.replay(r.client, "billing")
	require.Equal(r, []int64{1}, r.values("runnel.reader.lag"), "a bundle takes one offset")
	require.NoError(r, reader.Run(r.ctx, ignore))
	require.Equal(r, []int64{10}, r.values("messaging.client.consumed.messages"))
	require.Equal(r, []int64{0}, r.values("runnel.reader.lag"))

	var indexes []int64
	for _, span := range r.recorder.Ended() {
		attributes := attribute.NewSet(span.Attributes()...)
		if index, has := attributes.Value("runnel.message.index"); has {
			indexes = append(indexes, index.AsInt64())
		}
	}
	require.Equal(r, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, indexes)
}

func checkReconnects(r *rig, proxy *faultproxy.Proxy) {
	reader, err := r.client.NewReader(r.ctx, r.stream, streams.ReaderConfig{From: streams.First()})
	require.NoError(r, err)
	stopped := make(chan error, 1)
	go func() { stopped <- reader.Run(r.ctx, ignore) }()
	r.publish(r.ctx, 1)
	require.NoError(r, reader.WaitCaughtUp(r.ctx))
	require.Empty(r, r.values("runnel.reconnects"))

	proxy.Cut()
	r.publish(r.ctx, 1)
	for _, role := range []string{"producer", "reader"} {
		require.Eventually(r, func() bool { return len(r.values("runnel.reconnects", attribute.String("runnel.role", role))) == 1 },
			patience, 20*time.Millisecond, role)
	}
	require.NoError(r, reader.Close())
	require.NoError(r, <-stopped)
}
