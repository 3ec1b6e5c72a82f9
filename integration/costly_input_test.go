package integration_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// Idle readers and producers ask this again and again.
func TestAskingAnIdleStreamForNewsFetchesNoChunk(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client, ctx := newStream(t, streams.StreamConfig{}), connect(t, p), bounded(t)
		publish(t, client, stream, streams.Message{Body: make([]byte, streams.MaxBodyBytes)})
		// A tracking entry then follows the message.
		tracker, _ := transport.Find[transport.OffsetTracker](dial(t, shared.get(t).NativeURL()).Transport())
		require.NoError(t, tracker.StoreOffset(ctx, stream, worker, 0))

		address, err := url.Parse(p.url(shared.get(t)))
		require.NoError(t, err)
		proxy := faultproxy.New(t, address.Host)
		metered := dial(t, proxy.URL(address.String())).Transport()
		proxy.CutAfter(faultproxy.ToClient, streams.MaxBodyBytes/2)
		assert.True(t, scan.EndsBefore(ctx, metered, stream, 1))
		_, err = metered.End(ctx, stream)
		assert.ErrorIs(t, err, streams.ErrUnavailable, "the last chunk does not get through")
		assert.False(t, scan.EndsBefore(ctx, client.Transport(), stream, 0))
	})
}

func TestAnEntryThatUnpacksHugelyStopsOnlyItsReaders(t *testing.T) {
	stream, client, ctx := newStream(t, streams.StreamConfig{}), dial(t, shared.get(t).NativeURL()), bounded(t)
	link, err := client.Transport().OpenPublisher(ctx, transport.PublisherConfig{Stream: stream, Compression: streams.Zstd})
	require.NoError(t, err)
	defer link.Close()
	const large, huge = 8 << 20, 17 << 20
	for _, size := range []int{large, huge} {
		batch := link.NewBatch()
		batch.Append(streams.Message{Body: make([]byte, size)})
		require.NoError(t, link.Send(ctx, batch))
		_, err = link.Confirmed(ctx)
		require.NoError(t, err)
	}
	extents, err := client.Extents(ctx, stream)
	require.NoError(t, err)
	assert.EqualValues(t, 2, extents[0].Next)

	publish(t, client, stream, numbered(1, 1)...)
	got, err := tryRead(ctx, client, stream, everything())
	assert.ErrorIs(t, err, streams.ErrUnreadable)
	assert.ErrorContains(t, err, "after offset 0")
	require.Len(t, got, 1)
	assert.Equal(t, large, len(got[0].Body))
	assert.Equal(t, numbers(1, 1), bodies(read(t, client, stream, streams.ReaderConfig{From: streams.Offset(2), Until: streams.End()})))
}
