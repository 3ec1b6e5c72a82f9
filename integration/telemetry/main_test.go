package telemetry_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/telemetry"
)

const patience = time.Minute

// rig is a client with a fresh stream, whose telemetry stays in memory.
type rig struct {
	*testing.T
	ctx      context.Context
	hooks    streams.Hooks
	client   *streams.Client
	stream   string
	producer *streams.Producer
	tracer   trace.Tracer
	metrics  *sdkmetric.ManualReader
	recorder *tracetest.SpanRecorder
}

func newRig(t *testing.T, url string, propagator propagation.TextMapPropagator) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, stream: "telemetry-" + rand.Text(), metrics: sdkmetric.NewManualReader(), recorder: tracetest.NewSpanRecorder()}
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.recorder))
	r.tracer = traces.Tracer("test")
	var err error
	r.hooks, err = telemetry.Hooks(telemetry.Config{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.metrics)), TracerProvider: traces, Propagator: propagator,
	})
	require.NoError(t, err)
	r.client = r.dial(url)
	require.NoError(t, r.client.Declare(ctx, r.stream, streams.StreamConfig{MaxAge: time.Hour}))
	t.Cleanup(func() {
		for _, suffix := range []string{"", ".parked", ".dlq"} {
			_ = r.client.Delete(ctx, r.stream+suffix) // not every test leaves all three
		}
		require.NoError(t, r.client.DeleteCheckpoint(ctx, streams.ReaderRef{Stream: r.stream, Name: "billing"}))
	})
	r.producer, err = r.client.NewProducer(ctx, r.stream, streams.ProducerConfig{})
	require.NoError(t, err)
	return r
}

func (r *rig) dial(url string) *streams.Client {
	client, err := streams.Dial(r.ctx, url, streams.WithHooks(r.hooks),
		streams.WithQuietPeriod(testbroker.QuietPeriod), streams.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(r, err)
	r.Cleanup(func() { client.Close() })
	return client
}

func (r *rig) publish(ctx context.Context, count int) {
	require.NoError(r, r.producer.Publish(ctx, make([]streams.Message, count)...))
}

// replay opens a reader of all that the stream holds.
func (r *rig) replay(client *streams.Client, name string) *streams.Reader {
	reader, err := client.NewReader(r.ctx, r.stream, streams.ReaderConfig{Name: name, From: streams.First(), Until: streams.End()})
	require.NoError(r, err)
	r.Cleanup(func() { reader.Close() })
	return reader
}

// values returns a metric's series for the stream that have the given
// attributes. A histogram's value is its count.
func (r *rig) values(name string, having ...attribute.KeyValue) (values []int64) {
	add := func(attributes attribute.Set, value int64) {
		for _, want := range append(having, attribute.String("messaging.destination.name", r.stream)) {
			if got, _ := attributes.Value(want.Key); got != want.Value {
				return
			}
		}
		values = append(values, value)
	}
	var collected metricdata.ResourceMetrics
	require.NoError(r, r.metrics.Collect(r.ctx, &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, int64(p.Count))
				}
			}
		}
	}
	return values
}

// spans returns the stream's finished spans of one operation.
func (r *rig) spans(operation string) (spans []sdktrace.ReadOnlySpan) {
	for _, span := range r.recorder.Ended() {
		if span.Name() == operation+" "+r.stream {
			spans = append(spans, span)
		}
	}
	return spans
}

func linked(span sdktrace.ReadOnlySpan) (ids []trace.SpanID) {
	for _, link := range span.Links() {
		ids = append(ids, link.SpanContext.SpanID())
	}
	return ids
}

func ignore(context.Context, *streams.Message) error { return nil }
