package faults_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/streams"
)

func TestSplitMessageThroughCuts(t *testing.T) {
	t.Parallel()
	splitTrial(t, 10<<20, 3)
}

func splitTrial(t *testing.T, size, cuts int) {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // it cannot fail
	kinds := map[string]streams.ProducerConfig{
		"plain": {Split: true},
		"named": {Split: true, Name: "writer"},
	}
	for kind, config := range kinds {
		t.Run(kind, func(t *testing.T) {
			onBoth(t, func(t *testing.T, from protocol) {
				s, writing := newStream(t), newProxiedClient(t, from)
				producer := s.producer(t, writing.Client, config)
				writing.cutDuring(t, faultproxy.ToBroker, size, cuts, func(ctx context.Context) error {
					return producer.Publish(ctx, streams.Message{Body: body, Sequence: 1, ID: "large"})
				})
				onBoth(t, func(t *testing.T, to protocol) { readSplit(t, s, newProxiedClient(t, to), body, cuts) })
			})
		})
	}
}

func readSplit(t *testing.T, s stream, reading *proxiedClient, body []byte, cuts int) {
	var abandoned atomic.Int64
	// Without a small buffer the message might be in before the first cut.
	reader := s.reader(t, reading.Client, streams.ReaderConfig{
		From: streams.First(), Until: streams.End(), BufferBytes: 1 << 20, Prefetch: 1,
		OnAbandoned: func(streams.Abandoned) { abandoned.Add(1) },
	})
	var got []*streams.Message
	reading.cutDuring(t, faultproxy.ToClient, len(body), cuts, func(ctx context.Context) error {
		return reader.Run(ctx, func(_ context.Context, m *streams.Message) error {
			got = append(got, m)
			return nil
		})
	})
	require.Equal(t, 1, len(got), "messages delivered")
	assert.True(t, bytes.Equal(body, got[0].Body), "the body is intact")
	assert.Equal(t, "large", got[0].ID)
	assert.Zero(t, abandoned.Load())
}

// cutDuring runs a transfer of size bytes, and cuts it so many times on the way.
func (v *proxiedClient) cutDuring(t *testing.T, d faultproxy.Direction, size, cuts int, transfer func(context.Context) error) {
	random, share := seeded(t), size/(cuts+2)
	arm := func() { v.proxy.CutAfter(d, share/2+random.IntN(share/2)) }
	// The hook runs before the restored link moves on, so no cut comes too late.
	var struck atomic.Int64
	next := func() {
		if struck.Add(1) < int64(cuts) {
			arm()
		}
	}
	arm()
	v.onReconnect.Store(&next)
	require.NoError(t, transfer(limited(t, 2*patience)))
	t.Logf("%d reconnects", struck.Load())
	require.GreaterOrEqual(t, struck.Load(), int64(cuts))
}
