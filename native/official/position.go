package official

import (
	"context"
	"sync/atomic"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// End reads the last chunk. The vendor's client reads from a replica if there is
// one, and the answer is then not exact.
func (t *Transport) End(ctx context.Context, name string) (transport.End, error) {
	nodes, err := t.metadata(ctx, name)
	if err != nil {
		return transport.End{}, err
	}
	end := transport.End{Exact: len(nodes.Replicas) == 0}
	_, last, err := t.chunkAt(ctx, name, transport.Position{Kind: transport.AtLast})
	if last != nil {
		end.Next, end.Last = last.Offset+1, last
	}
	return end, err
}

// Resolve finds the first offset that a subscription would deliver.
func (t *Transport) Resolve(ctx context.Context, name string, at transport.Position) (uint64, bool, error) {
	first, last, err := t.chunkAt(ctx, name, at)
	return first, last != nil, err
}

// chunkAt returns the first offset and the last message of the chunk that a
// subscription would start with. The message is nil if there is none.
func (t *Transport) chunkAt(ctx context.Context, name string, at transport.Position) (first uint64, last *transport.Message, err error) {
	for pause := wire.FirstPoll; ; pause = min(2*pause, wire.MaxProbePoll) {
		first, last, settled, err := t.probe(ctx, name, at)
		if err != nil || last != nil || settled {
			return first, last, err
		}
		if err := wake.Sleep(ctx, pause); err != nil {
			return 0, nil, err
		}
	}
}

// probe subscribes for one chunk. A committed one arrives before the answer to
// the next request on that connection, so its absence then is final, provided
// that no chunk was waiting for its commit.
func (t *Transport) probe(ctx context.Context, name string, at transport.Position) (first uint64, last *transport.Message, settled bool, err error) {
	var received atomic.Int64
	s, err := t.open(ctx, recordMeters{count: &received})
	if err != nil {
		return 0, nil, false, err
	}
	defer s.Close()
	before, err := s.stats(ctx, name)
	if err != nil {
		return 0, nil, false, err
	}
	link := newSubscription(s, name, 0, transport.DefaultBufferBytes, 1)
	oneChunk := stream.NewConsumerOptions().SetOffset(offsetOf(at)).
		SetCreditStrategy(stream.ManualCreditStrategy).SetInitialCredits(1)
	if err := link.consume(ctx, oneChunk); err != nil {
		return 0, nil, false, err
	}
	records := int(received.Load())
	if records == 0 {
		after, err := s.stats(ctx, name)
		return 0, nil, before.committed == after.last, err
	}
	d := transport.Delivery{Reuse: true}
	for seen := 0; seen < records; seen += len(d.Messages) {
		if err := link.Next(ctx, &d); err != nil {
			return 0, nil, false, err
		}
	}
	last = d.Messages[len(d.Messages)-1].Clone()
	return last.Offset + 1 - uint64(records), last, true, nil
}

// recordMeters counts the records of the chunks received. The vendor's client
// shows where a chunk ends only through this metric.
type recordMeters struct {
	noop.MeterProvider
	count *atomic.Int64
}

func (p recordMeters) Meter(string, ...metric.MeterOption) metric.Meter {
	return recordMeter{count: p.count}
}

type recordMeter struct {
	noop.Meter
	count *atomic.Int64
}

func (m recordMeter) Int64Counter(name string, _ ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	if name == "rabbitmq.stream.consumed" {
		return recordCounter{count: m.count}, nil
	}
	return noop.Int64Counter{}, nil
}

type recordCounter struct {
	noop.Int64Counter
	count *atomic.Int64
}

func (c recordCounter) Add(_ context.Context, records int64, _ ...metric.AddOption) {
	c.count.Add(records)
}
