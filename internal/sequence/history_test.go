package sequence

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/streamtest"
	"github.com/runnel/runnel/transport"
)

func TestAnIdleProducerDoesNotFetchTheLastChunkAgain(t *testing.T) {
	backend := &streamtest.Counting{Transport: streamtest.New(t, streamtest.Texts("a")...)}
	h := New(backend, "s", "p", false)
	_, err := h.Open(t.Context(), func(context.Context) error { return nil })
	require.NoError(t, err)
	idle, before := func() (queued, confirmed uint64) { return 0, 0 }, backend.Ends.Load()
	require.NoError(t, h.Advance(t.Context(), idle))
	assert.Equal(t, before, backend.Ends.Load())

	streamtest.Append(t, backend, "s", streamtest.Texts("another's")...)
	require.NoError(t, h.Advance(t.Context(), idle))
	assert.EqualValues(t, 2, h.current.Next)
}

func TestARunThatSendsNothingKeepsTheMarkKnownAsCompressed(t *testing.T) {
	backend := streamtest.New(t)
	run := func(compressed bool, sequence uint64) record {
		h := New(backend, "s", "p", true)
		defer h.Close()
		h.Compressed = compressed
		stored, err := h.Open(t.Context(), func(context.Context) error { return nil })
		require.NoError(t, err)
		if sequence > stored {
			streamtest.Append(t, backend, "s", transport.Message{Producer: "p", Sequence: sequence})
		}
		require.NoError(t, h.Finish(t.Context(), sequence))
		return h.current
	}
	first := run(true, 1)
	assert.True(t, first.Compressed)
	assert.Equal(t, first, run(false, 1))
	assert.False(t, run(false, 2).Compressed)
}
