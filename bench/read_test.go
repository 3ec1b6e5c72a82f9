//go:build unix

package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// chunking is how a stream to be read was written.
type chunking string

const (
	full   chunking = "full"   // as a publisher at full speed leaves them
	single chunking = "single" // one message in each, as from a slow publisher
)

type readCase struct {
	mode    mode
	readers int
	clients []client
}

func BenchmarkRead(b *testing.B) {
	all := []readCase{
		{plain, 1, []client{native, vendor, frames, official, amqp, amqp091}},
		{reuse, 1, []client{native, frames}},
		{named, 1, []client{native, vendor, official, amqp}},
		{plain, 8, []client{native, vendor, official, amqp, amqp091}},
	}
	for _, group := range []struct {
		size   int
		chunks chunking
		cases  []readCase
	}{
		{100, full, all}, {100, single, all[:1]},
		{1 << 10, full, all}, {1 << 10, single, all[:1]},
		{64 << 10, full, all},
	} {
		b.Run(fmt.Sprintf("size=%d/chunks=%s", group.size, group.chunks), func(b *testing.B) {
			source := fill(b, group.size, group.chunks)
			for _, c := range group.cases {
				for _, who := range c.clients {
					b.Run(fmt.Sprintf("mode=%s/readers=%d/client=%s", c.mode, c.readers, who.name), func(b *testing.B) {
						read(b, who, source, c.mode, c.readers)
					})
				}
			}
		})
	}
}

// filled is a stream whose bodies start with their index.
type filled struct {
	stream      string
	size, count int
	chunks      chunking
}

// fill leaves the size of full chunks to the broker, which puts up to 8,192
// waiting messages in one. For single ones it confirms each before the next.
func fill(b *testing.B, size int, chunks chunking) filled {
	stream, _ := newStream(b, keeping)
	p, body := newFramePublisher(b, target{stream, size, plain, chunks}), newBody(size)
	perFrame, ahead, count := p.perFrame, unconfirmedBytes/size, 3072*p.perFrame
	if chunks == single {
		perFrame, ahead, count = 1, 0, 36_000
	}
	for range count / perFrame {
		require.NoError(b, p.write(perFrame, func(index uint64) []byte {
			be.PutUint64(body, index)
			return body
		}))
		require.NoError(b, p.await(ahead))
	}
	_, err := p.settle()
	require.NoError(b, err)
	return filled{stream, size, count, chunks}
}

// read times b.N messages, shared among the readers, in as many passes over the
// stream as that takes.
func read(b *testing.B, who client, source filled, mode mode, readers int) {
	m := newMeter(b)
	timed, wasted := 0, 0
	for timed < b.N {
		p := newPass(m, source, b.N-timed, readers)
		all := make([]reader, readers)
		for i := range all {
			all[i] = who.reader(b, target{source.stream, source.size, mode, source.chunks})
		}
		require.NoError(b, p.run(b.Context(), all))
		timed += p.timed
		if p.timed == 0 {
			wasted++
			require.Less(b, wasted, 10, "one reader keeps reaching the end before another has started")
		}
	}
	m.report(timed, source.size)
	b.ReportMetric(float64(b.Elapsed())/float64(timed), "ns/op") // a pass may overrun by a stride
}
