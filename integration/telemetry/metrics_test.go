package telemetry_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/telemetry"
)

func checkCounts(r *rig) {
	r.publish(r.ctx, 10)
	assert.Equal(r, []int64{10}, r.values("messaging.client.sent.messages"))
	assert.Equal(r, []int64{10}, r.values("runnel.producer.confirmed.messages"))
	assert.Empty(r, r.values("runnel.producer.failed.messages"))
	assert.Len(r, r.values("messaging.client.operation.duration"), 1)

	billing := attribute.String("messaging.consumer.group.name", "billing")
	reader := r.replay(r.client, "billing")
	assert.Equal(r, []int64{10}, r.values("runnel.reader.lag", billing))
	require.NoError(r, reader.Run(r.ctx, func(_ context.Context, m *streams.Message) error {
		switch m.Offset {
		case 2, 3:
			return streams.Park(errors.New("later"))
		case 7:
			return streams.Reject(errors.New("never"))
		}
		return nil
	}))
	assert.Equal(r, []int64{10}, r.values("messaging.client.consumed.messages", billing))
	assert.Equal(r, []int64{2}, r.values("runnel.reader.parked.messages", billing))
	assert.Equal(r, []int64{1}, r.values("runnel.reader.rejected.messages", billing))
	assert.ElementsMatch(r, []int64{7, 2, 1}, r.values("messaging.process.duration", billing), "one series for each outcome")
	assert.Equal(r, []int64{0}, r.values("runnel.reader.lag", billing))

	require.NoError(r, reader.Close())
	assert.Empty(r, r.values("runnel.reader.lag"), "a closed reader has no lag")
}

func TestCounts(t *testing.T) { checkCounts(newRig(t, "mem://", nil)) }

func TestFailedMessagesNameTheCause(t *testing.T) {
	r := newRig(t, "mem://", nil)
	r.producer.Close()
	producer, err := r.client.NewProducer(r.ctx, r.stream, streams.ProducerConfig{})
	require.NoError(t, err)
	require.NoError(t, r.client.Delete(r.ctx, r.stream))
	require.ErrorIs(t, producer.Publish(r.ctx, make([]streams.Message, 3)...), streams.ErrStreamNotFound)
	assert.Equal(t, []int64{3}, r.values("runnel.producer.failed.messages", attribute.String("error.type", "stream_not_found")))
	assert.Empty(t, r.values("runnel.producer.confirmed.messages"))
}

func TestUnnamedReadersReportTheWorstLag(t *testing.T) {
	r := newRig(t, "mem://", nil)
	r.publish(r.ctx, 5)
	r.replay(r.client, "")
	for _, err := range r.replay(r.client, "").Messages(r.ctx) {
		require.NoError(t, err)
	}
	assert.Equal(t, []int64{5}, r.values("messaging.client.consumed.messages"), "a loop counts too")
	assert.Equal(t, []int64{5}, r.values("runnel.reader.lag"))
}

func TestWithoutProvidersMessagesAreUnchanged(t *testing.T) {
	r := newRig(t, "mem://", nil)
	var err error
	r.hooks, err = telemetry.Hooks(telemetry.Config{})
	require.NoError(t, err)
	client := r.dial("mem://")
	r.stream = "orders"
	require.NoError(t, client.Declare(r.ctx, r.stream, streams.StreamConfig{}))
	r.producer, err = client.NewProducer(r.ctx, r.stream, streams.ProducerConfig{})
	require.NoError(t, err)
	r.publish(r.ctx, 1)
	var headers []map[string]any
	require.NoError(t, r.replay(client, "").Run(r.ctx, func(_ context.Context, m *streams.Message) error {
		headers = append(headers, m.Headers)
		return nil
	}))
	assert.Equal(t, []map[string]any{nil}, headers)
}
