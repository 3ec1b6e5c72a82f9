package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/transport"
)

// The broker cuts a refusal at 255 characters, and its frame holds 255 bytes. So with
// a long name that is not ASCII it fails to say no, and drops the connection instead.
// RabbitMQ 3 does so for any name outside Latin-1. What it meant must then be worked
// out from what was asked.

const maxRefusalBytes = 255

var errGarbled = fmt.Errorf("%w: the broker refused, and over AMQP cannot say why when a name is long and not ASCII; its log does",
	transport.ErrUnavailable)

func hasAbove(highest rune, text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r > highest })
}

// garblesNotFound reports whether the broker cannot even say that a queue or an
// exchange is missing, which is the shortest of its refusals.
func (t *Transport) garblesNotFound(kind, name string) bool {
	if endpoint.Before(t.version, 4) {
		return hasAbove(unicode.MaxLatin1, name+t.VirtualHost())
	}
	text := "NOT_FOUND - no " + kind + " '" + name + "' in vhost '" + t.VirtualHost() + "'"
	return len(text) > maxRefusalBytes && hasAbove(unicode.MaxASCII, text)
}

// about is manage for a request that the broker may refuse by name. It believes a
// dropped connection to be errGarbled only if nothing else has used that connection.
func (t *Transport) about(ctx context.Context, name string, work func(*channel) error) error {
	if !t.garblesNotFound("exchange", name) {
		err := t.manage(ctx, work)
		if !errors.Is(err, errProtocol) || !hasAbove(unicode.MaxASCII, name+t.VirtualHost()) {
			return err
		}
	}
	err := t.onAny(ctx, pool.Key{Owner: rand.Text()}, work)
	if errors.Is(err, errProtocol) {
		return errGarbled
	}
	return err
}

// lookUp is about for a passive declare.
func (t *Transport) lookUp(ctx context.Context, kind, name string, work func(*channel) error) error {
	err := t.about(ctx, name, work)
	if errors.Is(err, errGarbled) && t.garblesNotFound(kind, name) {
		return transport.ErrStreamNotFound
	}
	return err
}

// orMissing replaces the failure to consume a stream, if that may be a garbled refusal
// and the stream is not there.
func (t *Transport) orMissing(ctx context.Context, stream string, err error) error {
	dropped := errors.Is(err, errGarbled) || errors.Is(err, errProtocol) || errors.Is(err, transport.ErrUnreadable)
	if dropped && t.garblesNotFound("queue", stream) && missing(t.findQueue(ctx, stream)) {
		return transport.ErrStreamNotFound
	}
	return err
}

// whyNotDeclared stands in for the garbled refusal of a declare.
func (t *Transport) whyNotDeclared(ctx context.Context, queue string) error {
	switch err := t.findQueue(ctx, queue); {
	case err == nil:
		return transport.ErrConflict
	case missing(err):
		return fmt.Errorf("%w, or else %w (max-queues); over AMQP the broker cannot say which when a name is long and not ASCII",
			transport.ErrAccessDenied, transport.ErrQueueLimit)
	default:
		return err
	}
}
