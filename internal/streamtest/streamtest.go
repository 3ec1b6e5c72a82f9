// Package streamtest fills streams in memory for the tests of Runnel's parts, which
// cannot use package streams.
package streamtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// New returns a connection to a broker whose stream "s" holds the messages.
func New(t testing.TB, messages ...transport.Message) *memory.Transport {
	backend := memory.NewBroker().Connect()
	require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: "s"}))
	Append(t, backend, "s", messages...)
	return backend
}

// Append stores each message in a chunk of its own, under its Producer's name.
func Append(t testing.TB, backend transport.Transport, stream string, messages ...transport.Message) {
	for _, m := range messages {
		link, err := backend.OpenPublisher(t.Context(), transport.PublisherConfig{Stream: stream, Name: m.Producer})
		require.NoError(t, err)
		batch := link.NewBatch()
		batch.Append(m)
		require.NoError(t, link.Send(t.Context(), batch))
		require.NoError(t, link.Close())
	}
}

// Texts returns a message for each body.
func Texts(bodies ...string) []transport.Message {
	messages := make([]transport.Message, len(bodies))
	for i, body := range bodies {
		messages[i].Body = []byte(body)
	}
	return messages
}
