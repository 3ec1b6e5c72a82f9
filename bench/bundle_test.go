//go:build unix

package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

var bundleSizes = []int{100, 1 << 10}

type bundleCase struct {
	mode    mode
	clients []client
}

// BenchmarkBundlePublish also has Name with Pack, the other way to store many
// messages at once and each only once.
func BenchmarkBundlePublish(b *testing.B) {
	for _, size := range bundleSizes {
		for _, c := range []bundleCase{
			{plain, []client{vendorSend, vendorBatch, amqp091}},
			{bundled, []client{native, amqp, handPacked}},
			{named, []client{vendorSend, vendorBatch}},
			{namedPacked, []client{native}},
			{namedBundled, []client{native, amqp}},
		} {
			for _, who := range c.clients {
				b.Run(fmt.Sprintf("size=%d/mode=%s/client=%s", size, c.mode, who.name), func(b *testing.B) {
					m := newMeter(b)
					publish(b, m, who, target{size: size, mode: c.mode}, 1, b.N)
					m.report(b.N, size)
				})
			}
		}
	}
}

// BenchmarkBundleRead gives the peers plain messages, as they cannot open bundles.
func BenchmarkBundleRead(b *testing.B) {
	for _, size := range bundleSizes {
		for _, c := range []bundleCase{
			{plain, []client{vendor, amqp091}},
			{bundled, []client{native, amqp, handPacked}},
		} {
			b.Run(fmt.Sprintf("size=%d/mode=%s", size, c.mode), func(b *testing.B) {
				source := fillIn(b, size, c.mode)
				for _, who := range c.clients {
					b.Run("client="+who.name, func(b *testing.B) { read(b, who, source, plain, 1) })
				}
			})
		}
	}
}

func BenchmarkBundleLatency(b *testing.B) {
	b.Run("rate=50000/mode=plain/client=native", func(b *testing.B) { latency(b, native, plain, 50_000) })
	b.Run("rate=50000/mode=bundled/client=amqp", func(b *testing.B) { latency(b, amqp, bundled, 50_000) })
}

func BenchmarkBundleScale(b *testing.B) {
	scale(b, bundled, scaleCase{native, 300_000}, scaleCase{amqp, 300_000})
}

// fillIn returns a stream as a publisher at full speed leaves it in a mode.
func fillIn(b *testing.B, size int, mode mode) filled {
	if mode == plain {
		return fill(b, size, full)
	}
	const bytes = 384 << 20 // about as many as fill writes
	stream, _ := newStream(b, keeping)
	p, body, count := amqp.publisher(b, target{stream, size, mode, full}), newBody(size), bytes/size
	var err error
	for i := 0; i < count && err == nil; i++ {
		be.PutUint64(body, uint64(i))
		err = p.publish(body, 1)
	}
	require.NoError(b, err)
	_, err = p.settle()
	require.NoError(b, err)
	return filled{stream, size, count, full}
}
