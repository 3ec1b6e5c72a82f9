//go:build unix

package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func BenchmarkPublish(b *testing.B) {
	for _, size := range []int{100, 1 << 10, 64 << 10} {
		for _, c := range []struct {
			mode       mode
			goroutines int
			clients    []client
		}{
			{plain, 1, []client{native, vendorSend, vendorBatch, frames, official, amqp, amqp091}},
			{plain, 8, []client{native, vendorSend, vendorBatch, official, amqp, amqp091}},
			{packed, 1, []client{native, vendorSend, vendorBatch, frames, official}},
			{named, 1, []client{native, vendorSend, vendorBatch, official, amqp}},
			{headers, 1, []client{native, vendorSend, vendorBatch, official, amqp, amqp091}},
		} {
			for _, who := range c.clients {
				b.Run(fmt.Sprintf("size=%d/mode=%s/goroutines=%d/client=%s", size, c.mode, c.goroutines, who.name), func(b *testing.B) {
					m := newMeter(b)
					publish(b, m, who, target{size: size, mode: c.mode}, c.goroutines, b.N)
					m.report(b.N, size)
				})
			}
		}
	}
}

// publish times count messages to a new stream, from the first send to the last
// confirm.
func publish(b *testing.B, m *meter, who client, to target, goroutines, count int) {
	stream, admin := newStream(b, rolling)
	to.stream = stream
	p, body := who.publisher(b, to), newBody(to.size)

	m.start()
	err := together(goroutines, func(i int) error { return p.publish(body, (count+i)/goroutines) })
	require.NoError(b, err)
	confirmed, err := p.settle()
	m.stop()

	require.NoError(b, err)
	require.Equal(b, count, confirmed, "confirmed messages")
	extents, err := admin.Extents(b.Context(), stream)
	require.NoError(b, err)
	// The broker's record of its writers can take an offset in each new segment.
	segments := 1 + count*(2*to.size+100)/int(rolling.SegmentBytes)
	fewest := count
	if to.mode.bundles() { // each takes one offset
		fewest = 1 + count*to.size/streams.MaxBodyBytes
	}
	require.GreaterOrEqual(b, int(extents[0].Next), fewest, "stored messages")
	require.LessOrEqual(b, int(extents[0].Next), count+segments, "stored messages")
}
