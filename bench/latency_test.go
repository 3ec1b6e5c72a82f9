//go:build unix

package bench

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func BenchmarkLatency(b *testing.B) {
	for _, rate := range []int{50, 50_000} {
		for _, who := range []client{native, official, amqp, vendorSend, vendorBatch, amqp091} {
			b.Run(fmt.Sprintf("rate=%d/client=%s", rate, who.name), func(b *testing.B) { latency(b, who, plain, rate) })
		}
	}
}

// latency times each message from when it is due to its handler. The loop is
// open: a client that cannot keep up is charged for the wait, and shows a lower
// msg/s than the rate.
func latency(b *testing.B, who client, mode mode, rate int) {
	const size = 100
	m := newMeter(b)
	stream, _ := newStream(b, keeping)
	to := target{stream, size, mode, single}
	p, r, body := who.publisher(b, to), who.reader(b, to), newBody(size)

	// The first message only shows that the whole path is open.
	samples, epoch := make([]time.Duration, 0, 1+b.N), time.Now()
	reached := make(chan struct{}, 2)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- r(ctx, func(body []byte) {
			samples = append(samples, time.Since(epoch)-time.Duration(be.Uint64(body)))
			if len(samples) == 1 || len(samples) == 1+b.N {
				reached <- struct{}{}
			}
		})
	}()
	await := func() {
		select {
		case <-reached:
		case err := <-ended:
			b.Fatal("the reader stopped: ", err)
		case <-time.After(patience):
			b.Fatal("timed out")
		}
	}
	require.NoError(b, p.publish(body, 1))
	await()

	m.start()
	require.NoError(b, pace(epoch, b.N, time.Second/time.Duration(rate), func(due time.Duration) error {
		be.PutUint64(body, uint64(due))
		return p.publish(body, 1)
	}))
	await()
	m.stop()

	confirmed, err := p.settle()
	require.NoError(b, err)
	require.Equal(b, 1+b.N, confirmed, "confirmed messages")
	stop()
	require.NoError(b, <-ended)
	require.Equal(b, 1+b.N, len(samples), "handled messages")
	samples = samples[1:]
	slices.Sort(samples)
	m.report(b.N, size)
	for unit, share := range map[string]float64{"p50-ns": 0.5, "p99-ns": 0.99} {
		b.ReportMetric(float64(samples[int(math.Ceil(share*float64(b.N)))-1]), unit)
	}
}

// pace calls send once for each interval, with its due time since epoch. A sleep
// can overrun by a millisecond, which is no client's doing, so what fell due
// during one is due at its end. Spinning instead would take a core.
func pace(epoch time.Time, count int, interval time.Duration, send func(due time.Duration) error) error {
	due := time.Since(epoch)
	woke := due
	for range count {
		due += interval
		if early := due - time.Since(epoch); early > 0 {
			time.Sleep(early)
			woke = time.Since(epoch)
		}
		if err := send(max(due, woke)); err != nil {
			return err
		}
	}
	return nil
}
