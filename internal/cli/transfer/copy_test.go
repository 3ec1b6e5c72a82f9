package transfer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/cli/transfer"
	"github.com/runnel/runnel/streams"
)

func TestProgressCountsWhatIsLeftOfEachRun(t *testing.T) {
	client, err := streams.Dial(t.Context(), "mem://")
	require.NoError(t, err)
	defer client.Close()
	for _, stream := range []string{"from", "to"} {
		require.NoError(t, client.Declare(t.Context(), stream, streams.StreamConfig{MaxBytes: 1 << 30, Partitions: 2}))
	}
	producer, err := client.NewProducer(t.Context(), "from", streams.ProducerConfig{})
	require.NoError(t, err)
	for _, added := range []uint64{10, 4} {
		require.NoError(t, producer.Publish(t.Context(), make([]streams.Message, added)...))
		c, err := transfer.NewCopy(t.Context(), transfer.Config{From: transfer.End{Client: client, Stream: "from"}, To: transfer.End{Client: client, Stream: "to"}, Notef: t.Logf})
		require.NoError(t, err)
		require.NoError(t, c.Prepare(t.Context()))
		done, total := c.Progress()
		assert.Equal(t, [2]uint64{0, added}, [2]uint64{done, total})
		require.NoError(t, c.Run(t.Context(), false))
		done, _ = c.Progress()
		assert.Equal(t, added, done)
	}
}
