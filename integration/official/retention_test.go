package official_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// firstOffset returns the offset of the first message that a reader yields.
func firstOffset(ctx context.Context, t *testing.T, client *streams.Client, name string, config streams.ReaderConfig) (uint64, error) {
	reader, err := client.NewReader(ctx, name, config)
	require.NoError(t, err)
	defer reader.Close()
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return 0, err
		}
		return m.Offset, nil
	}
	return 0, ctx.Err()
}

func TestLossShowsBeforeTheStatisticsTellOfIt(t *testing.T) {
	const segment = 50_000
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	lagging := relay(t, broker.Nodes[0].NativeAddr, func(frame []byte) {
		if _, value, found := bytes.Cut(frame, []byte("first_chunk_id")); found {
			clear(value[:8])
		}
	})
	backend := dial(t, changed(t, broker.NativeURL(), func(u *url.URL) { u.Host = lagging }), transport.Options{})
	client, name := streams.New(backend), "official."+rand.Text()
	require.NoError(t, client.Declare(ctx, name, streams.StreamConfig{MaxBytes: 2 * segment, SegmentBytes: segment}))
	defer func() { require.NoError(t, client.Delete(t.Context(), name)) }()
	producer, err := client.NewProducer(ctx, name, streams.ProducerConfig{})
	require.NoError(t, err)
	for first := uint64(0); first == 0; {
		require.NoError(t, producer.Publish(ctx, streams.Message{Body: make([]byte, segment)}))
		first, _, err = backend.Resolve(ctx, name, transport.Position{Kind: transport.AtFirst})
		require.NoError(t, err)
	}
	require.NoError(t, producer.Close())

	_, err = firstOffset(ctx, t, client, name, streams.ReaderConfig{From: streams.Offset(0)})
	require.ErrorIs(t, err, streams.ErrExpired)
}

func TestLeadingTrackingEntryLooksLikeRetention(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	backend, name := dial(t, broker.NativeURL(), transport.Options{}), declare(t)
	require.NoError(t, backend.StoreOffset(ctx, name, "other", 7))
	store(t, backend, transport.PublisherConfig{Stream: name}, transport.Message{})

	client := streams.New(backend)
	_, err := firstOffset(ctx, t, client, name, streams.ReaderConfig{From: streams.Offset(0)})
	require.ErrorIs(t, err, streams.ErrExpired)
	for _, config := range []streams.ReaderConfig{{From: streams.First()}, {From: streams.Offset(0), SkipExpired: true}} {
		offset, err := firstOffset(ctx, t, client, name, config)
		require.NoError(t, err)
		require.EqualValues(t, 1, offset)
	}
}
