package unfriendly_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func TestPublishAndRead(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, ctx := v.dial(), bounded(t)
		require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{}))
		require.NoError(t, tryPublish(ctx, client, "s", streams.ProducerConfig{Name: "p"}, sequenced(1, 3)...))
		messages, err := tryRead(ctx, client, "s", everything("r"))
		require.NoError(t, err)
		assert.Equal(t, numbers(1, 3), bodies(messages))
	})
}
