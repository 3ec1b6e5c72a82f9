package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/runnel/runnel/streams"
)

const (
	offsetKey = attribute.Key("runnel.message.offset")
	indexKey  = attribute.Key("runnel.message.index")
	roleKey   = attribute.Key("runnel.role")
)

// about returns the attributes that all telemetry of a stream shares, and more.
func about(stream string, more ...attribute.KeyValue) []attribute.KeyValue {
	const most = 8
	all := append(make([]attribute.KeyValue, 0, most), semconv.MessagingSystemNameRabbitMQ, semconv.MessagingDestinationName(stream))
	return append(all, more...)
}

func sending(stream string) []attribute.KeyValue {
	return about(stream, semconv.MessagingOperationName("send"), semconv.MessagingOperationTypeSend)
}

func processing(stream, reader string) []attribute.KeyValue {
	return withReader(about(stream, semconv.MessagingOperationName("process"), semconv.MessagingOperationTypeProcess), reader)
}

func withReader(attributes []attribute.KeyValue, reader string) []attribute.KeyValue {
	if reader == "" {
		return attributes
	}
	return append(attributes, semconv.MessagingConsumerGroupName(reader))
}

func withError(attributes []attribute.KeyValue, err error) []attribute.KeyValue {
	if err == nil {
		return attributes
	}
	return append(attributes, errorType(err))
}

// errorType names the cause from a small set, as each name makes a time series.
func errorType(err error) attribute.KeyValue {
	for _, known := range []struct {
		err  error
		name string
	}{
		{streams.ErrStreamNotFound, "stream_not_found"},
		{streams.ErrAccessDenied, "access_denied"},
		{streams.ErrAuthentication, "authentication"},
		{streams.ErrTooLarge, "too_large"},
		{streams.ErrBrokerLimit, "too_large"},
		{streams.ErrInvalidMessage, "invalid_message"},
		{streams.ErrUnavailable, "unavailable"},
		{streams.ErrClosed, "closed"},
		{context.DeadlineExceeded, "timeout"},
		{context.Canceled, "canceled"},
	} {
		if errors.Is(err, known.err) {
			return semconv.ErrorTypeKey.String(known.name)
		}
	}
	return semconv.ErrorType(err)
}
