// Package scratch lends temporary streams.
package scratch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// ErrLeftBehind is a stream that could not be deleted.
var ErrLeftBehind = errors.New("the temporary stream may be left behind")

// grace limits the declaring and deleting that go on after Ctrl-C.
const grace = 15 * time.Second

// With runs work on a new stream named runnel.PURPOSE.RANDOM,
// and deletes that whatever happens.
func With(ctx context.Context, client *streams.Client, purpose string, work func(stream string) error) error {
	uninterrupted := func(call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
		return call(ctx)
	}
	stream := "runnel." + purpose + "." + strings.ToLower(rand.Text()[:12])
	// Over AMQP, deleting takes read permission. The broker checks that before it
	// looks for the stream, so this finds out while nothing is there to be left.
	probe, err := client.Transport().Subscribe(ctx, transport.SubscriptionConfig{Stream: stream})
	if err == nil {
		probe.Close()
	} else if errors.Is(err, streams.ErrAccessDenied) || ctx.Err() != nil {
		return fmt.Errorf("read %q: %w", stream, err)
	}
	// A declare that was given up could still land after the delete.
	err = uninterrupted(func(ctx context.Context) error {
		return client.Declare(ctx, stream, streams.StreamConfig{MaxAge: time.Hour})
	})
	if errors.Is(err, streams.ErrAccessDenied) {
		return err
	}
	if err == nil {
		err = work(stream)
	}
	left := uninterrupted(func(ctx context.Context) error { return client.Delete(ctx, stream) })
	if left != nil && !errors.Is(left, streams.ErrStreamNotFound) {
		return errors.Join(err, fmt.Errorf("%w: %w", ErrLeftBehind, left))
	}
	return err
}
