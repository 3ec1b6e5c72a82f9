package telemetry_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/telemetry"
)

func checkTraceReachesHandler(r *rig, readWith *streams.Client) {
	ctx, request := r.tracer.Start(r.ctx, "request")
	require.NoError(r, r.producer.Publish(ctx, streams.Message{ID: "order-1"}))
	var inHandler trace.SpanContext
	require.NoError(r, r.replay(readWith, "billing").Run(r.ctx, func(ctx context.Context, _ *streams.Message) error {
		inHandler = trace.SpanContextFromContext(ctx)
		return nil
	}))

	require.Len(r, r.spans("send"), 1)
	require.Len(r, r.spans("process"), 1)
	send, process := r.spans("send")[0], r.spans("process")[0]
	assert.Equal(r, trace.SpanKindProducer, send.SpanKind())
	assert.Equal(r, request.SpanContext(), send.Parent())
	assert.Equal(r, trace.SpanKindConsumer, process.SpanKind())
	assert.Equal(r, send.SpanContext().WithRemote(true), process.Parent())
	assert.Equal(r, []trace.SpanID{send.SpanContext().SpanID()}, linked(process))
	assert.Equal(r, process.SpanContext(), inHandler)
	assert.ElementsMatch(r, []attribute.KeyValue{
		attribute.String("messaging.system.name", "rabbitmq"),
		attribute.String("messaging.destination.name", r.stream),
		attribute.String("messaging.operation.name", "process"),
		attribute.String("messaging.operation.type", "process"),
		attribute.String("messaging.consumer.group.name", "billing"),
		attribute.String("messaging.message.id", "order-1"),
		attribute.Int64("runnel.message.offset", 0),
	}, process.Attributes())
}

func TestTraceReachesHandler(t *testing.T) {
	r := newRig(t, "mem://", nil)
	checkTraceReachesHandler(r, r.client)
}

func TestBatchLinksToEachSender(t *testing.T) {
	r := newRig(t, "mem://", nil)
	r.publish(r.ctx, 3)
	r.publish(r.ctx, 2)
	require.NoError(t, r.replay(r.client, "").RunBatches(r.ctx, streams.BatchConfig{MaxMessages: 5, MaxWait: patience},
		func(context.Context, []*streams.Message) error { return nil }))

	require.Len(t, r.spans("process"), 1)
	sends, process := r.spans("send"), r.spans("process")[0]
	assert.Equal(t, []trace.SpanID{sends[0].SpanContext().SpanID(), sends[1].SpanContext().SpanID()}, linked(process))
	assert.False(t, process.Parent().IsValid())
	assert.Contains(t, sends[0].Attributes(), attribute.Int("messaging.batch.message_count", 3))
	assert.Contains(t, process.Attributes(), attribute.Int("messaging.batch.message_count", 5))
}

func TestReaderInsideASpanKeepsItAsParent(t *testing.T) {
	r := newRig(t, "mem://", nil)
	r.publish(r.ctx, 1)
	ctx, job := r.tracer.Start(r.ctx, "job")
	require.NoError(t, r.replay(r.client, "").Run(ctx, ignore))
	process := r.spans("process")[0]
	assert.Equal(t, job.SpanContext(), process.Parent())
	assert.Equal(t, []trace.SpanID{r.spans("send")[0].SpanContext().SpanID()}, linked(process))
}

func TestFailuresMarkTheirSpans(t *testing.T) {
	r := newRig(t, "mem://", nil)
	require.Error(t, r.producer.Send(r.ctx, streams.Message{Type: "amqp-1.0"}))
	assert.Equal(t, codes.Error, r.spans("send")[0].Status().Code)
	assert.Contains(t, r.spans("send")[0].Attributes(), attribute.String("error.type", "invalid_message"))

	r.publish(r.ctx, 1)
	require.Error(t, r.replay(r.client, "").Run(r.ctx, func(context.Context, *streams.Message) error { panic(errors.New("boom")) }))
	assert.Equal(t, codes.Error, r.spans("process")[0].Status().Code)
	assert.Contains(t, r.spans("process")[0].Status().Description, "boom")
}

const traceparent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"

func TestMessageKeepsItsOwnContext(t *testing.T) {
	r := newRig(t, "mem://", nil)
	require.NoError(t, r.producer.Publish(r.ctx, streams.Message{Headers: map[string]any{"traceparent": traceparent}}))
	require.NoError(t, r.replay(r.client, "").Run(r.ctx, ignore))
	assert.Equal(t, traceparent[3:35], r.spans("process")[0].SpanContext().TraceID().String())
}

func TestExtractTakesOnlyValidContext(t *testing.T) {
	for _, c := range []struct {
		header any
		valid  bool
	}{{traceparent, true}, {[]byte(traceparent), true}, {"rubbish", false}, {int64(7), false}, {nil, false}} {
		ctx := telemetry.Config{}.Extract(t.Context(), &streams.Message{Headers: map[string]any{"traceparent": c.header}})
		assert.Equal(t, c.valid, trace.SpanContextFromContext(ctx).IsValid(), "%v", c.header)
	}
}

func TestBaggageTravelsUnlessItIsTooLarge(t *testing.T) {
	r := newRig(t, "mem://", propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
	for _, text := range []string{"a=small", "a=" + strings.Repeat("x", 3000) + ",b=" + strings.Repeat("y", 3000)} {
		bag, err := baggage.Parse(text)
		require.NoError(t, err)
		r.publish(baggage.ContextWithBaggage(r.ctx, bag), 1)
	}
	var got []string
	require.NoError(t, r.replay(r.client, "").Run(r.ctx, func(ctx context.Context, _ *streams.Message) error {
		got = append(got, baggage.FromContext(ctx).String())
		return nil
	}))
	assert.Equal(t, []string{"a=small", ""}, got)
	assert.True(t, r.spans("process")[1].Parent().IsValid(), "the trace still gets through")
}
