//go:build unix

package bench

import (
	"context"
	"fmt"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkScale runs N and 10 N messages of 100 bytes. An operation is a whole
// run, so ns/op should grow ten times, and the peak heap not at all. Each N is
// large enough to fill the client's buffers.
func BenchmarkScale(b *testing.B) {
	scale(b, plain, scaleCase{native, 300_000}, scaleCase{amqp, 40_000})
}

type scaleCase struct {
	who client
	n   int
}

func scale(b *testing.B, mode mode, cases ...scaleCase) {
	const size = 100
	compare := func(b *testing.B, run func(b *testing.B, m *meter, who client, count int)) {
		for _, c := range cases {
			for _, count := range []int{c.n, 10 * c.n} {
				b.Run(fmt.Sprintf("messages=%d/client=%s", count, c.who.name), func(b *testing.B) {
					m := newMeter(b)
					var peak uint64
					for range b.N {
						peak = max(peak, peakHeap(func() { run(b, m, c.who, count) }))
					}
					m.report(b.N*count, size)
					b.ReportMetric(float64(peak), "peak-heap-B")
				})
			}
		}
	}
	b.Run("op=publish", func(b *testing.B) {
		compare(b, func(b *testing.B, m *meter, who client, count int) {
			publish(b, m, who, target{size: size, mode: mode}, 1, count)
		})
	})
	b.Run("op=read", func(b *testing.B) {
		source := fillIn(b, size, mode)
		compare(b, func(b *testing.B, m *meter, who client, count int) { readFirst(b, m, who, source, count) })
	})
}

// readFirst times a reader from its creation to its last message.
func readFirst(b *testing.B, m *meter, who client, source filled, count int) {
	r := who.reader(b, target{source.stream, source.size, plain, source.chunks})
	ctx, stop := context.WithTimeout(b.Context(), patience)
	defer stop()
	seen := 0
	m.start()
	require.NoError(b, r(ctx, func(body []byte) {
		if seen == count || be.Uint64(body) != uint64(seen) {
			stop()
			return
		}
		seen++
		if seen == count {
			m.stop()
			stop()
		}
	}))
	require.Equal(b, count, seen, "messages in order")
}

// peakHeap returns how far the heap grew during work, garbage included.
func peakHeap(work func()) (growth uint64) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heap := func() uint64 {
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before := heap()
	stop, peak := make(chan struct{}), make(chan uint64)
	go func() {
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for highest := before; ; highest = max(highest, heap()) {
			select {
			case <-ticker.C:
			case <-stop:
				peak <- highest
				return
			}
		}
	}()
	defer func() {
		close(stop)
		growth = <-peak - before
	}()
	work()
	return 0
}
