//go:build unix

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

func onBoth(b *testing.B, setting string, run func(*testing.B, *streams.Client)) {
	require.NoError(b, startBroker())
	for i, dial := range []dialer{dialNative, dialAMQP} {
		b.Run(setting+"/client="+[]string{"native", "amqp"}[i], func(b *testing.B) {
			c, err := dial(b.Context(), quiet)
			require.NoError(b, err)
			b.Cleanup(func() { require.NoError(b, c.Close()) })
			run(b, c)
		})
	}
}

// keyedStream holds 100-byte messages with 1,000 keys in a random order.
func keyedStream(b *testing.B, partitions, count int) string {
	config := keeping
	config.Partitions = partitions
	stream, admin := newStream(b, config)
	p, err := admin.NewProducer(b.Context(), stream, streams.ProducerConfig{})
	require.NoError(b, err)
	body, random := newBody(100), rand.New(rand.NewPCG(1, 2))
	for i := 0; i < count && err == nil; i++ {
		err = p.Send(b.Context(), streams.Message{Key: strconv.Itoa(random.IntN(1000)), Body: body})
	}
	require.NoError(b, err)
	require.NoError(b, p.Flush(b.Context()))
	return stream
}

// BenchmarkConcurrency has handlers that wait 5 ms. Its ratio is to one such handler or,
// if one call in 200 takes 500 ms, to the rate that the calls' total time allows.
func BenchmarkConcurrency(b *testing.B) {
	const handlers, count = 64, 50_000
	onBoth(b, "handlers=64/slow=none", func(b *testing.B, c *streams.Client) {
		stream := keyedStream(b, 0, count)
		var one, many float64
		for b.Loop() {
			one, _ = lookUp(b, c, stream, 0, 200, false)
			many, _ = lookUp(b, c, stream, handlers, count/2, false)
		}
		reportRatio(b, many, one)
	})
	onBoth(b, "handlers=64/slow=0.5%", func(b *testing.B, c *streams.Client) {
		stream := keyedStream(b, 0, count)
		var rate, mean float64
		for b.Loop() {
			rate, mean = lookUp(b, c, stream, handlers, count, true)
		}
		reportRatio(b, rate, handlers/mean)
	})
}

func reportRatio(b *testing.B, rate, base float64) {
	b.ReportMetric(rate, "rate/s")
	b.ReportMetric(base, "base/s")
	b.ReportMetric(rate/base, "ratio")
}

// lookUp returns the rate from the first call to the end of the last, and the mean of the
// waits that were asked for, in seconds.
func lookUp(b *testing.B, c *streams.Client, stream string, concurrency, count int, someSlow bool) (rate, mean float64) {
	r, err := c.NewReader(b.Context(), stream, streams.ReaderConfig{
		Name: newName(b, c, "checkpoint", stream), From: streams.First(), Until: streams.Offset(uint64(count - 1)), Concurrency: concurrency,
	})
	require.NoError(b, err)
	var calls, total atomic.Int64
	began := sync.OnceValue(time.Now)
	require.NoError(b, r.Run(b.Context(), func(_ context.Context, m *streams.Message) error {
		began()
		wait := 5 * time.Millisecond
		if someSlow && m.Offset%200 == 0 {
			wait = 500 * time.Millisecond
		}
		time.Sleep(wait)
		calls.Add(1)
		total.Add(int64(wait))
		return nil
	}))
	rate = float64(count) / time.Since(began()).Seconds()
	require.NoError(b, r.Close())
	require.EqualValues(b, count, calls.Load())
	return rate, time.Duration(total.Load()).Seconds() / float64(count)
}

// BenchmarkPipe has a step that changes nothing. Its ratio is to the slower of a named read
// and a named publish of the same messages.
func BenchmarkPipe(b *testing.B) {
	for _, mode := range []mode{plain, bundled} {
		onBoth(b, "mode="+string(mode), func(b *testing.B, c *streams.Client) {
			count := 3_000_000
			if mode == plain {
				count = map[string]int{"native": 2_000_000, "amqp": 150_000}[c.Transport().Name()]
			}
			var rate, slower float64
			for b.Loop() {
				config := streams.ProducerConfig{Bundle: mode.bundles()}
				source, publishing := timePublish(b, c, config, count)
				rate, slower = timePipe(b, c, source, config, count), min(publishing, timeRead(b, c, source, count))
			}
			reportRatio(b, rate, slower)
		})
	}
}

func timePublish(b *testing.B, c *streams.Client, config streams.ProducerConfig, count int) (stream string, rate float64) {
	stream, _ = newStream(b, keeping)
	config.Name = newName(b, c, "sequence", stream)
	p, err := c.NewProducer(b.Context(), stream, config)
	require.NoError(b, err)
	m, began := streams.Message{Body: newBody(100)}, time.Now()
	for m.Sequence = 1; m.Sequence <= uint64(count) && err == nil; m.Sequence++ {
		err = p.Send(b.Context(), m)
	}
	require.NoError(b, err)
	require.NoError(b, p.Flush(b.Context()))
	rate = float64(count) / time.Since(began).Seconds()
	require.NoError(b, p.Close())
	return stream, rate
}

func whole(b *testing.B, c *streams.Client, stream string) streams.ReaderConfig {
	return streams.ReaderConfig{Name: newName(b, c, "checkpoint", stream), From: streams.First(), Until: streams.End()}
}

func timeRead(b *testing.B, c *streams.Client, stream string, count int) (rate float64) {
	r, err := c.NewReader(b.Context(), stream, whole(b, c, stream))
	require.NoError(b, err)
	var (
		last     *streams.Message
		received int
	)
	began := time.Now()
	require.NoError(b, r.Run(b.Context(), func(_ context.Context, m *streams.Message) error {
		last, received = m, received+1
		return nil
	}))
	rate = float64(count) / time.Since(began).Seconds()
	require.NoError(b, r.Close())
	require.Equal(b, count, received)
	b.Cleanup(func() { _ = c.Delete(context.Background(), sidename.For("sequence", stream, last.Producer)) }) // a pipe's
	return rate
}

// timePipe includes opening the producer, and the last save.
func timePipe(b *testing.B, c *streams.Client, source string, config streams.ProducerConfig, count int) (rate float64) {
	sink, _ := newStream(b, keeping)
	began := sync.OnceValue(time.Now)
	require.NoError(b, pipe.Run(b.Context(),
		pipe.Source{Client: c, Stream: source, Config: whole(b, c, source)}, pipe.Sink{Client: c, Stream: sink, Config: config},
		func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
			began()
			return []streams.Message{*in}, nil
		}))
	rate = float64(count) / time.Since(began()).Seconds()
	timeRead(b, c, sink, count)
	return rate
}

// BenchmarkCaughtUp has 32 callers of WaitCaughtUp. Its ratio is to as many that each ask
// the broker for the stream's end.
func BenchmarkCaughtUp(b *testing.B) {
	for _, partitions := range []int{0, 3} {
		onBoth(b, fmt.Sprintf("partitions=%d", partitions), func(b *testing.B, c *streams.Client) {
			stream := keyedStream(b, partitions, 30)
			names, err := c.Transport().Partitions(b.Context(), stream)
			require.NoError(b, err)
			r, err := c.NewReader(b.Context(), stream, streams.ReaderConfig{})
			require.NoError(b, err)
			var shared, each float64
			for b.Loop() {
				shared = callRate(b, r.WaitCaughtUp)
				each = callRate(b, func(ctx context.Context) error {
					return wake.ForEach(ctx, len(names), func(ctx context.Context, i int) error {
						_, err := c.Transport().End(ctx, names[i])
						return err
					})
				})
			}
			reportRatio(b, shared, each)
		})
	}
}

func callRate(b *testing.B, call func(context.Context) error) float64 {
	var calls atomic.Int64
	began := time.Now()
	require.NoError(b, together(32, func(int) (err error) {
		for ; err == nil && time.Since(began) < time.Second; calls.Add(1) {
			err = call(b.Context())
		}
		return err
	}))
	return float64(calls.Load()) / time.Since(began).Seconds()
}
