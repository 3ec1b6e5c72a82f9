// Package exampletest runs the examples' tests against a real broker.
package exampletest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

// Patience is how long a test waits for a condition, and Tick how often it looks.
const (
	Patience = time.Minute
	Tick     = 10 * time.Millisecond
)

// Target is a broker, and the name of a stream that is deleted after the test.
type Target struct {
	URL, Stream string
	Client      *streams.Client
}

// OnBothProtocols runs test in parallel over the stream protocol and AMQP.
func OnBothProtocols(t *testing.T, test func(*testing.T, Target)) {
	broker := testbroker.New(t, testbroker.Options{})
	for name, url := range map[string]string{"native": broker.NativeURL(), "amqp": broker.AMQPURL()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, NewTarget(t, url))
		})
	}
}

// NewTarget dials url. It does not declare the stream.
func NewTarget(t *testing.T, url string) Target {
	client, err := streams.Dial(t.Context(), url)
	require.NoError(t, err)
	stream := "example-" + rand.Text()
	t.Cleanup(func() {
		_ = client.Delete(context.Background(), stream) // the test may have, or never declared it
		client.Close()
	})
	return Target{URL: url, Stream: stream, Client: client}
}

// Publish stores one message for each body.
func (target Target) Publish(t *testing.T, bodies ...string) {
	producer, err := target.Client.NewProducer(t.Context(), target.Stream, streams.ProducerConfig{})
	require.NoError(t, err)
	for _, body := range bodies {
		require.NoError(t, producer.Send(t.Context(), streams.Message{Body: []byte(body)}))
	}
	require.NoError(t, producer.Flush(t.Context()))
	require.NoError(t, producer.Close())
}

// Bodies returns all that the stream holds.
func (target Target) Bodies(t *testing.T) (bodies []string) {
	reader, err := target.Client.NewReader(t.Context(), target.Stream, streams.ReaderConfig{From: streams.First(), Until: streams.End()})
	require.NoError(t, err)
	defer reader.Close()
	for msg, err := range reader.Messages(t.Context()) {
		require.NoError(t, err)
		bodies = append(bodies, string(msg.Body))
	}
	return bodies
}
