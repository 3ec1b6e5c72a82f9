package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/examples/internal/exampletest"
	"github.com/runnel/runnel/integration/testbroker"
)

func TestDemo(t *testing.T) {
	broker := testbroker.New(t, testbroker.Options{})
	urls := []string{broker.NativeURL(), broker.AMQPURL()}

	for how, bundle := range map[string]bool{"without bundles": false, "with bundles": true} {
		t.Run("prints both rates "+how, func(t *testing.T) {
			var out strings.Builder
			require.NoError(t, run(t.Context(), &out, exampletest.NewTarget(t, urls[0]).Stream, bundle, 1000, urls...))
			require.Regexp(t, how+`.*\n +native +1000 messages +\d+ msg/s\n +amqp +1000 messages +\d+ msg/s\n`, out.String())
			require.Regexp(t, `native +2000 messages +\d+ msg/s +checksum \w+\n +amqp +2000 messages +\d+ msg/s`, out.String())
		})
	}

	t.Run("fails on a message that it did not publish", func(t *testing.T) {
		target := exampletest.NewTarget(t, urls[0])
		require.NoError(t, target.Client.Declare(t.Context(), target.Stream, retention))
		target.Publish(t, "stray")
		require.ErrorIs(t, run(t.Context(), io.Discard, target.Stream, false, 10, urls...), errDiffers)
	})
}
