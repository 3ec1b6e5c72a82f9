package cursor

import (
	"context"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// Overtaken reports whether a reader that resumed from a checkpoint would meet ErrExpired.
// It takes the same steps as crossExpired. The stream must have a message, and the oldest
// must lie after the checkpoint.
func Overtaken(ctx context.Context, t transport.Transport, stream string, at offsets.Checkpoint) (bool, error) {
	link, err := t.Subscribe(ctx, transport.SubscriptionConfig{Stream: stream, From: transport.Position{Kind: transport.AtFirst}, Prefetch: 1})
	if err != nil {
		return false, err
	}
	defer link.Close()
	if err := link.Next(ctx, new(transport.Delivery)); err != nil {
		return false, err
	}
	oldest, err := link.Oldest(ctx)
	if err != nil || oldest <= at.Next {
		return false, err
	}
	harmless := false
	if !at.Since.IsZero() {
		harmless, err = scan.HoldsEarlier(ctx, t, stream, at.Since)
	}
	if err == nil && !harmless && oldest <= maxTrackingRun {
		harmless, err = scan.SeemsWhole(ctx, t, stream)
	}
	return !harmless && err == nil, err
}
