package transporttest

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/streams"
)

type forwardingTests struct{}

// foreignSamples returns messages as a reader can deliver them from other clients. Stored
// as they are, many would be changed by the broker or break a connection.
func foreignSamples() []streams.Message {
	long, deep := strings.Repeat("é", 300), any("core")
	for range 32 {
		deep = []any{deep}
	}
	samples := []streams.Message{
		{Envelope: &streams.Envelope{
			Exchange: "orders", RoutingKey: "eu.created", ReplyTo: "/queues/a%20b", Subject: "a&b=c", To: "to", UserID: "somebody else",
			Priority: 9, TTL: time.Millisecond, ExpiresAt: time.UnixMilli(1001).UTC(), GroupSequence: 3, ReplyToGroupID: "group",
		}},
		{Envelope: &streams.Envelope{RoutingKey: long, ReplyTo: "amq.rabbitmq.reply-to", Subject: strings.Repeat("\xff", 2000)}},
		{Headers: map[string]any{
			"bytes": []byte("abc"), "no bytes": []byte{}, "long": strings.Repeat("l", 20_000), "latin": "caf\xe9", "nul": "a\x00",
			"small": uint64(1), "huge": uint64(math.MaxUint64), "distant": time.Unix(1_700_000_000_000, 0).UTC(), "plain": int8(1),
			"list": []any{uint64(1), []byte{1}, "\xff", nil, []any{}}, "map": map[string]any{"k": map[string]any{}, "n": int32(-3)},
			"x-list": []any{"a", uint64(2)}, "x-map": map[string]any{"k": []byte("v")}, "x-long key": map[string]any{long: true}, "x-deep": deep,
		}},
		{Headers: map[string]any{
			"CC": []any{"elsewhere"}, "BCC": "b", "": "empty", "\xff": "", "x-death": []any{map[string]any{"count": int64(1)}},
			"x-amqp-1.0-footer": []byte("f"), "x-runnel-part": "v2", "runnel-fields": "v=2&a=b", "x-runnel-headers": []byte("h"),
		}},
		{
			Key: long, Filter: "\x00", ID: "urn:uuid:123E4567-E89B-12D3-A456-426614174000", CorrelationID: "\xff\x00",
			ContentType: "tëxt", Type: "amqp-1.0", AppID: "\xfe", Time: time.Unix(-5, 0).UTC(),
		},
		{ID: "urn:uuid:123e4567-e89b-12d3-a456-426614174000", CorrelationID: "urn:uuid:" + strings.Repeat("z", 36)},
		{Partial: true, Headers: map[string]any{bundleHeader: "v1"}},
		fullMessage(),
	}
	for i := range samples {
		samples[i].Stream, samples[i].Body, samples[i].Sequence = "source", []byte("body"), 0
	}
	return samples
}

// sameContent ignores where and by whom the messages were stored.
func (f *fixture) sameContent(want []streams.Message, got []*streams.Message) {
	f.t.Helper()
	f.Len(got, len(want))
	for i, m := range want {
		f.True(bytes.Equal(m.Body, got[i].Body), "the body of message %d changed", i)
		copied := *got[i]
		copied.Stream, copied.Offset, copied.Index, copied.Producer, copied.Sequence = m.Stream, m.Offset, m.Index, m.Producer, m.Sequence
		m.Body, copied.Body = nil, nil
		f.Equal(m, copied, "message %d", i)
	}
}

func (f *fixture) forward(config streams.ProducerConfig, sent ...streams.Message) {
	stream := f.stream()
	f.publishWith(stream, config, sent...)
	f.sameContent(sent, f.stored(stream))
}

func (forwardingTests) Plain(f *fixture) {
	sent := foreignSamples()
	f.forward(streams.ProducerConfig{}, sent...)
	f.Equal(foreignSamples(), sent, "the caller's messages changed")
}

func (forwardingTests) Bundled(f *fixture) {
	sent := foreignSamples()
	sent[0].Sequence = 42 // the source's, which the producer replaces
	f.forward(streams.ProducerConfig{Bundle: true, Deduplicate: true}, sent...)
}

func (forwardingTests) AloneInABundle(f *fixture) {
	stream, sent := f.stream(), foreignSamples()
	producer := f.producer(stream, streams.ProducerConfig{Bundle: true})
	for _, m := range sent {
		f.NoError(producer.Publish(f.ctx, m))
	}
	f.sameContent(sent, f.stored(stream))
}

func (forwardingTests) Split(f *fixture) {
	sent := foreignSamples()[:5]
	for i := range sent {
		sent[i].Body = noise(1, streams.MaxBodyBytes+1)
	}
	f.forward(streams.ProducerConfig{Split: true}, sent...)
}

func (forwardingTests) Parked(f *fixture) {
	sent := foreignSamples()
	stream := f.stream(sent...)
	f.toDelete[stream+".parked"] = true
	f.NoError(f.reader(stream, whole(streams.ReaderConfig{})).Run(f.ctx, func(context.Context, *streams.Message) error {
		return streams.Park(errors.New("later"))
	}))
	for i := range sent {
		if sent[i].Headers == nil {
			sent[i].Headers = map[string]any{}
		}
		h := sent[i].Headers
		h[streams.SourceStreamHeader], h[streams.SourceOffsetHeader], h[streams.SourceReaderHeader], h[streams.CauseHeader] = stream, int64(i), "", "later"
	}
	f.sameContent(sent, f.stored(stream+".parked"))
}

func (forwardingTests) StoredAt(f *fixture) {
	stream, sent := f.stream(), append(numbered(0, 2), foreignSamples()[0])
	f.publish(stream, sent...)
	f.publishWith(stream, streams.ProducerConfig{Bundle: true}, sent...)
	got := f.read(stream, whole(streams.ReaderConfig{StoredAt: true}))
	f.Len(got, 2*len(sent))
	var copies []streams.Message
	for i, m := range got {
		f.Equal(sent[i%len(sent)].RoutingKey(), m.RoutingKey())
		if !f.config.TellsStoredAt {
			f.Zero(m.StoredAt())
		} else {
			f.WithinDuration(time.Now(), m.StoredAt(), time.Hour)
		}
		copies = append(copies, *m)
	}
	f.sameContent(slices.Concat(sent, sent), f.stored(f.stream(copies...))) // without the time
}
