package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/runnel/runnel/internal/cli/scratch"
	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/streams"
)

const (
	permissionsStep = "permissions"
	// trialLimit ends a publish that an alarm on the broker holds up.
	trialLimit = 20 * time.Second
)

func (e *diagnosis) checkPermissions(ctx context.Context, client *streams.Client) error {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	if e.Stream != "" {
		return e.checkStream(ctx, client)
	}
	var refusals []string
	err := scratch.With(ctx, client, "doctor", func(stream string) error {
		err := roundTrip(ctx, client, stream)
		if err == nil {
			refusals = sizeWarnings(ctx, client, stream)
		}
		return err
	})
	if err != nil {
		return e.fail(permissionsStep, err, e.trialRemedy(err))
	}
	e.pass(permissionsStep, "declared, published to, read and deleted a temporary stream")
	if len(refusals) > 0 {
		e.note("sizes", Warning, strings.Join(refusals, "; "), sizesRemedy)
	}
	return nil
}

func roundTrip(ctx context.Context, client *streams.Client, stream string) error {
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{})
	if err != nil {
		return err
	}
	if err := cmp.Or(producer.Publish(ctx, streams.Message{Body: []byte("doctor")}), producer.Close()); err != nil {
		return err
	}
	reader, err := client.NewReader(ctx, stream, streams.ReaderConfig{From: streams.First(), Until: streams.Offset(0)})
	if err != nil {
		return err
	}
	return cmp.Or(reader.Run(ctx, func(context.Context, *streams.Message) error { return nil }), reader.Close())
}

// checkStream only warns of a user who may just read or just write, as many should.
func (e *diagnosis) checkStream(ctx context.Context, client *streams.Client) error {
	_, readErr := client.Extents(ctx, e.Stream)
	if readErr != nil && !errors.Is(readErr, streams.ErrAccessDenied) {
		return e.fail(permissionsStep, readErr, e.trialRemedy(readErr))
	}
	if e.endpoint.Protocol == endpoint.AMQP {
		if readErr != nil {
			return e.fail(permissionsStep, readErr, e.trialRemedy(readErr))
		}
		e.pass(permissionsStep, fmt.Sprintf("may read %q; over AMQP only publishing would show the write permission", e.Stream))
		return nil
	}
	producer, writeErr := client.NewProducer(ctx, e.Stream, streams.ProducerConfig{Route: streams.RouteByHash})
	if writeErr == nil {
		writeErr = producer.Close()
	}
	switch {
	case writeErr != nil && (readErr != nil || !errors.Is(writeErr, streams.ErrAccessDenied)):
		return e.fail(permissionsStep, writeErr, e.trialRemedy(writeErr))
	case writeErr != nil:
		e.note(permissionsStep, Warning, fmt.Sprintf("may read %q, but not publish to it", e.Stream), e.trialRemedy(writeErr))
	case readErr != nil:
		e.note(permissionsStep, Warning, fmt.Sprintf("may publish to %q, but not read it", e.Stream), e.trialRemedy(readErr))
	default:
		e.pass(permissionsStep, fmt.Sprintf("may read and publish to %q", e.Stream))
	}
	return nil
}
