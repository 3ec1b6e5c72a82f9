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
