package faults_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// BenchmarkResume reports the time from a cut of all of a client's connections
// until a message is confirmed, or delivered, again.
func BenchmarkResume(b *testing.B) {
	for _, p := range protocols {
		b.Run(string(p)+"/producer", func(b *testing.B) { resumeProducer(b, p, streams.ProducerConfig{}) })
		b.Run(string(p)+"/named_producer", func(b *testing.B) { resumeProducer(b, p, streams.ProducerConfig{Name: "writer"}) })
		b.Run(string(p)+"/reader", func(b *testing.B) { resumeReader(b, p) })
	}
}

func resumeProducer(b *testing.B, p protocol, config streams.ProducerConfig) {
	s, v := newStream(b), newProxiedClient(b, p)
	producer := s.producer(b, v.Client, config)
	var n uint64
	send := func() {
		n++
		require.NoError(b, producer.Send(b.Context(), streams.Message{Sequence: n}))
	}
	flush := func() { require.NoError(b, producer.Flush(limited(b, patience))) }
	send()
	flush()
	// The message is in doubt at the cut, so a named producer has to look for it.
	timeCuts(b, v, send, flush)
}

func resumeReader(b *testing.B, p protocol) {
	s, v := newStream(b), newProxiedClient(b, p)
	producer := s.producer(b, s.direct, streams.ProducerConfig{})
	reader := s.reader(b, v.Client, streams.ReaderConfig{From: streams.First()})
	delivered, done := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		done <- reader.Run(b.Context(), func(context.Context, *streams.Message) error {
			delivered <- struct{}{}
			return nil
		})
	}()
	publish := func() { require.NoError(b, producer.Publish(limited(b, patience), streams.Message{})) }
	take := func() { receive(b, "a delivery", delivered) }
	publish()
	take()
	timeCuts(b, v, publish, take)
	require.NoError(b, reader.Close())
	require.NoError(b, <-done)
}

// timeCuts has start put a message on its way while the proxy holds all traffic,
// cuts, and times finish.
func timeCuts(b *testing.B, v *proxiedClient, start, finish func()) {
	var times []time.Duration
	for b.Loop() {
		v.proxy.Stall()
		start()
		time.Sleep(2 * time.Millisecond) // for the write
		cut := time.Now()
		v.proxy.Cut()
		v.proxy.Resume()
		finish()
		times = append(times, time.Since(cut))
	}
	require.GreaterOrEqual(b, v.reconnects.Load(), int64(len(times)))
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "worst-ms")
}
