package native

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// A peer of this version refuses packed entries over entryLimit.
const (
	limitingVersion = "4.3.5"
	entryLimit      = 1000
)

func answerEntry(publish []byte) wire.Frame {
	fields := wire.NewFields(publish)
	publisher, _, id, _, _, unpacked := fields.Uint8(), fields.Uint32(), fields.Uint64(), fields.Uint8(), fields.Uint16(), fields.Uint32()
	if unpacked > entryLimit {
		return wire.NewCommand(wire.PublishError).Uint8(publisher).Uint32(1).Uint64(id).Uint16(uint16(wire.PreconditionFailed))
	}
	return wire.NewCommand(wire.PublishConfirm).Uint8(publisher).Uint32(1).Uint64(id)
}

func TestNothingFollowsAnEntryOverTheBrokersLimit(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	backend, err := Dial(ctx, oldBroker(t, limitingVersion), transport.Options{})
	require.NoError(t, err)
	defer backend.Close()
	publisher, err := backend.OpenPublisher(ctx, transport.PublisherConfig{Stream: "plain", Pack: true})
	require.NoError(t, err)
	send := func(size int) error {
		batch := publisher.NewBatch()
		require.True(t, batch.Append(transport.Message{Body: make([]byte, size)}))
		return publisher.Send(ctx, batch)
	}
	require.NoError(t, send(entryLimit/2))
	require.NoError(t, send(entryLimit/4))

	err = send(entryLimit)
	require.ErrorIs(t, err, transport.ErrBrokerLimit, "Send itself must know, or the next entry would be stored past the gap")
	assert.ErrorContains(t, err, "stream.max_uncompressed_sub_entry_batch_size")
	confirmed, err := publisher.Confirmed(ctx)
	require.NoError(t, err)
	assert.Equal(t, 2, confirmed)
}
