//go:build unix

package bench

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/streams"
)

// BenchmarkBundleCompression publishes JSON events over AMQP, and reads them back.
// The bytes stored are the bodies of the bundles, without the broker's framing.
func BenchmarkBundleCompression(b *testing.B) {
	events := newEvents()
	for _, codec := range []streams.Compression{streams.NoCompression, streams.Gzip, streams.Snappy, streams.LZ4, streams.Zstd} {
		b.Run(fmt.Sprintf("codec=%s/client=amqp", codec), func(b *testing.B) { compression(b, events, codec) })
	}
}

func compression(b *testing.B, events [][]byte, codec streams.Compression) {
	m := newMeter(b)
	stream, admin := newStream(b, keeping)
	c, err := dialAMQP(b.Context(), quiet)
	require.NoError(b, err)
	defer c.Close()
	producer, err := c.NewProducer(b.Context(), stream, streams.ProducerConfig{Bundle: true, Compression: codec})
	require.NoError(b, err)

	published := 0
	m.start()
	for i := 0; i < b.N && err == nil; i++ {
		body := events[i%len(events)]
		published += len(body)
		err = producer.Send(b.Context(), streams.Message{Body: body})
	}
	require.NoError(b, err)
	require.NoError(b, producer.Flush(b.Context()))
	m.stop()
	m.report(b.N, published/b.N)

	r, began, wrong := amqp.reader(b, target{stream: stream, mode: plain}), time.Now(), 0
	readEach(b, r, b.N, func(i int, body []byte) {
		if !bytes.Equal(body, events[i%len(events)]) {
			wrong++
		}
		if i+1 == b.N {
			b.ReportMetric(float64(b.N)/time.Since(began).Seconds(), "read-msg/s")
		}
	})
	require.Zero(b, wrong, "events that differ")

	extents, err := admin.Extents(b.Context(), stream)
	require.NoError(b, err)
	stored := 0
	require.NoError(b, scan.Range(b.Context(), admin.Transport(), stream, 0, extents[0].Next, func(m *streams.Message) { stored += len(m.Body) }))
	b.ReportMetric(float64(stored)/float64(b.N), "stored-B/msg")
	b.ReportMetric(100*float64(stored)/float64(published), "stored-%")
}

func readEach(b *testing.B, r reader, count int, handle func(i int, body []byte)) {
	ctx, stop := context.WithTimeout(b.Context(), patience)
	defer stop()
	seen := 0
	require.NoError(b, r(ctx, func(body []byte) {
		handle(seen, body)
		seen++
		if seen == count {
			stop()
		}
	}))
	require.Equal(b, count, seen, "messages read")
}

// newEvents returns a shop's events, with random identifiers and amounts. There are
// far more than fit in a bundle, so that no codec sees one twice.
func newEvents() [][]byte {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words string) string {
		all := strings.Fields(words)
		return all[random.IntN(len(all))]
	}
	events, at := make([][]byte, 20_000), time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	for i := range events {
		at = at.Add(time.Duration(random.IntN(50_000)) * time.Microsecond)
		event := fmt.Appendf(nil, `{"id":"%016x%016x","time":%q,"customer":%d,"country":%q,`,
			random.Uint64(), random.Uint64(), at.Format(time.RFC3339Nano), random.IntN(1_000_000), pick("DE FR GB US BR IN JP NG"))
		switch random.IntN(3) {
		case 0:
			event = fmt.Appendf(event, `"type":"page.viewed","path":"/%s/%d","browser":%q,"millis":%d}`,
				pick("products search offers reviews help"), random.IntN(50_000), pick("Firefox Chrome Safari Edge"), random.IntN(3000))
		case 1:
			event = fmt.Appendf(event, `"type":"payment.%s","amount":%.2f,"currency":%q,"method":%q,"reference":"%012x"}`,
				pick("authorized captured refused refunded"), 500*random.Float64(), pick("EUR USD GBP JPY"), pick("card transfer wallet"), random.Int64N(1<<48))
		default:
			lines := make([]string, 1+random.IntN(5))
			for j := range lines {
				lines[j] = fmt.Sprintf(`{"sku":"%05d","name":"%s %s","quantity":%d,"price":%.2f}`, random.IntN(50_000),
					pick("red blue small large oak steel woollen folding"), pick("chair lamp kettle scarf shelf tent mug desk"), 1+random.IntN(4), 200*random.Float64())
			}
			event = fmt.Appendf(event, `"type":"order.placed","lines":[%s]}`, strings.Join(lines, ","))
		}
		events[i] = event
	}
	return events
}
