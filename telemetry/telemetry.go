// Package telemetry reports a client's work to OpenTelemetry, as metrics and
// traces that follow the semantic conventions for messaging.
//
//	hooks, err := telemetry.Hooks(telemetry.Config{})
//	client, err := streams.Dial(ctx, url, streams.WithHooks(hooks))
//
// Each Send or Publish is a span, whose context travels in the messages'
// headers. Each call of a handler is a span that links to those of its
// messages.
package telemetry

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/runnel/runnel/streams"
)

const scope = "github.com/runnel/runnel/telemetry"

// Config says where telemetry goes. The zero value is ready to use.
type Config struct {
	// MeterProvider is OpenTelemetry's global one by default.
	MeterProvider metric.MeterProvider
	// TracerProvider is OpenTelemetry's global one by default.
	TracerProvider trace.TracerProvider
	// Propagator is W3C Trace Context by default. That leaves out baggage, which
	// a stream would keep as long as the message. Fields that a message cannot
	// carry, such as those over 4,096 bytes, are dropped.
	Propagator propagation.TextMapPropagator
}

// Hooks returns hooks for streams.WithHooks. Make them once: any number of
// clients can share them.
func Hooks(config Config) (streams.Hooks, error) {
	if config.MeterProvider == nil {
		config.MeterProvider = otel.GetMeterProvider()
	}
	if config.TracerProvider == nil {
		config.TracerProvider = otel.GetTracerProvider()
	}
	m, err := newMetrics(config.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL)))
	if err != nil {
		return streams.Hooks{}, fmt.Errorf("create the metrics: %w", err)
	}
	t := &tracing{
		tracer:     config.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: config.propagator(),
	}
	return streams.Hooks{
		Send:      t.send,
		Published: m.published,
		Settled:   m.settled,
		Handle: func(ctx context.Context, h streams.Handling) (context.Context, func(error)) {
			ctx, span := t.process(ctx, h.Reader, h.Messages)
			stop := m.timeHandler(ctx, h.Stream, h.Reader)
			return ctx, func(err error) {
				stop(err)
				end(span, err)
			}
		},
		Handled:      m.handled,
		ReaderOpened: m.lag.watch,
		Reconnected:  m.reconnected,
	}, nil
}

// Extract returns ctx with the trace context that m carries, if any. It is for
// a Messages loop, where no hook can hand the body a context.
func (c Config) Extract(ctx context.Context, m *streams.Message) context.Context {
	return c.propagator().Extract(ctx, carrier(m.Headers))
}

func (c Config) propagator() propagation.TextMapPropagator {
	if c.Propagator == nil {
		return propagation.TraceContext{}
	}
	return c.Propagator
}
