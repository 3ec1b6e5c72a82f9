package telemetry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/runnel/runnel/streams"
)

type tracing struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	dropped    sync.Once
}

func (t *tracing) send(ctx context.Context, s streams.Sending) (map[string]string, func(error)) {
	attributes := sending(s.Stream)
	if s.Messages != 1 {
		attributes = append(attributes, semconv.MessagingBatchMessageCount(s.Messages))
	}
	ctx, span := t.tracer.Start(ctx, "send "+s.Stream, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attributes...))
	headers := propagation.MapCarrier{}
	t.propagator.Inject(ctx, headers)
	maps.DeleteFunc(headers, t.refused)
	return headers, func(err error) { end(span, err) }
}

// refused reports a header that would make the producer refuse the message.
// Baggage comes from outside, and must not be able to stop a publish.
func (t *tracing) refused(key, value string) bool {
	err := (&streams.Message{Headers: map[string]any{key: value}}).Validate()
	if err != nil {
		t.dropped.Do(func() { otel.Handle(fmt.Errorf("runnel: dropping trace context that a message cannot carry: %w", err)) })
	}
	return err != nil
}

// process links to the sender of each message. A lone message's sender is also
// the parent, unless the reader itself runs inside a span.
func (t *tracing) process(ctx context.Context, reader string, batch []*streams.Message) (context.Context, trace.Span) {
	first := batch[0]
	attributes := append(processing(first.Stream, reader), offsetKey.Int64(int64(first.Offset)))
	if first.Index > 0 {
		attributes = append(attributes, indexKey.Int(first.Index))
	}
	if len(batch) > 1 {
		attributes = append(attributes, semconv.MessagingBatchMessageCount(len(batch)))
	} else {
		if first.ID != "" {
			attributes = append(attributes, semconv.MessagingMessageID(first.ID))
		}
		if first.CorrelationID != "" {
			attributes = append(attributes, semconv.MessagingMessageConversationID(first.CorrelationID))
		}
		ambient := trace.SpanFromContext(ctx)
		ctx = t.propagator.Extract(ctx, carrier(first.Headers))
		if ambient.SpanContext().IsValid() {
			ctx = trace.ContextWithSpan(ctx, ambient)
		}
	}
	return t.tracer.Start(ctx, "process "+first.Stream,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes...), trace.WithLinks(t.links(batch)...))
}

// links has one link for each run of messages from the same call of Publish, as
// a span keeps only so many.
func (t *tracing) links(batch []*streams.Message) (links []trace.Link) {
	var previous trace.SpanContext
	for _, m := range batch {
		sender := trace.SpanContextFromContext(t.propagator.Extract(context.Background(), carrier(m.Headers)))
		if sender.IsValid() && !sender.Equal(previous) {
			links, previous = append(links, trace.Link{SpanContext: sender}), sender
		}
	}
	return links
}

func end(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(errorType(err))
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// carrier lets a propagator read a delivered message's headers.
type carrier map[string]any

func (c carrier) Get(key string) string {
	switch value := c[key].(type) {
	case string:
		return value
	case []byte: // as some other clients write text
		return string(value)
	}
	return ""
}

func (c carrier) Set(key, value string) { c[key] = value }

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }
