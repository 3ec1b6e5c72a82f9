//go:build unix

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

// BenchmarkOpenProducer times NewProducer for an exclusive name that has never been
// used, and for one that stored a message and was closed.
func BenchmarkOpenProducer(b *testing.B) {
	for _, partitions := range []int{0, 3} {
		for _, state := range []string{"new", "closed"} {
			for name, dial := range map[string]dialer{"native": dialNative, "amqp": dialAMQP} {
				b.Run(fmt.Sprintf("partitions=%d/name=%s/client=%s", partitions, state, name), func(b *testing.B) {
					openProducer(b, dial, partitions, state == "new")
				})
			}
		}
	}
}

func openProducer(b *testing.B, dial dialer, partitions int, fresh bool) {
	config := keeping
	config.Partitions = partitions
	stream, admin := newStream(b, config)
	c, err := dial(b.Context(), quiet)
	require.NoError(b, err)
	defer c.Close()
	open := func(name string) *streams.Producer {
		p, err := c.NewProducer(b.Context(), stream, streams.ProducerConfig{Name: name, Exclusive: true})
		require.NoError(b, err)
		return p
	}
	name := newProducerName(b, admin, stream)
	if !fresh {
		p := open(name)
		require.NoError(b, p.Publish(b.Context(), streams.Message{Key: "k", Sequence: 1}))
		require.NoError(b, p.Close())
	}
	for b.Loop() {
		p := open(name)
		b.StopTimer()
		require.NoError(b, p.Close())
		if fresh {
			name = newProducerName(b, admin, stream)
		}
		b.StartTimer()
	}
}

// newProducerName returns a name whose records are removed afterwards.
func newProducerName(b *testing.B, admin *streams.Client, stream string) string {
	partitions, err := admin.Transport().Partitions(b.Context(), stream)
	require.NoError(b, err)
	name := rand.Text()
	b.Cleanup(func() {
		for _, partition := range partitions {
			_ = admin.Delete(context.Background(), sidename.For("sequence", partition, name)) // the last name is never used
		}
	})
	return name
}
