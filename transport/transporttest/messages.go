package transporttest

import (
	"bytes"
	"math"
	"strings"
	"time"

	"github.com/runnel/runnel/streams"
)

type messageTests struct{}

func fullMessage() streams.Message {
	return streams.Message{
		Body: []byte("body\x00\xff"), Key: "kéy", Filter: "red", Sequence: 42, ID: "id", CorrelationID: "correlation",
		ContentType: "application/json", ContentEncoding: "identity", Type: "created", AppID: "shop", Time: time.Unix(1_700_000_000, 0).UTC(),
		Headers: map[string]any{
			"x-request-id": "r", "nil": nil, "true": true, "false": false, "text": "grüß", "empty": "", "long": strings.Repeat("s", 4096),
			"int8": int8(math.MinInt8), "int16": int16(math.MinInt16), "int32": int32(math.MinInt32), "int64": int64(math.MinInt64),
			"small int32": int32(-3), "small int64": int64(-5), "largest int64": int64(math.MaxInt64),
			"uint8": uint8(math.MaxUint8), "uint16": uint16(math.MaxUint16), "uint32": uint32(math.MaxUint32), "zero uint32": uint32(0),
			"float32": float32(-1.5), "float64": math.Pi, "time": time.Unix(1_600_000_000, 0).UTC(), strings.Repeat("k", 255): "long key",
		},
	}
}

// samples returns messages that must arrive exactly as they are.
func samples() []streams.Message {
	long := strings.Repeat("a", 255)
	unlabelled := fullMessage()
	unlabelled.Filter = ""
	return []streams.Message{
		{}, text("plain"), fullMessage(), unlabelled,
		{Key: "k"}, {Filter: "f"}, {ID: "1"}, {CorrelationID: "2"}, {ContentType: "a/b"}, {ContentEncoding: "gzip"}, {Type: "t"}, {AppID: "a"},
		{Time: time.Unix(1, 0).UTC()}, {Sequence: math.MaxInt64}, {Headers: map[string]any{"only": "header"}},
		{Envelope: &streams.Envelope{ReplyTo: "answers"}},
		{Key: long, Filter: long, ID: long, CorrelationID: long, ContentType: long, ContentEncoding: long, Type: long, AppID: long},
		{Body: noise(1, 255)}, {Body: noise(2, 256)}, {Body: noise(3, 200_000)}, text("last"),
	}
}

// roundTrip checks that the samples arrive unchanged, from offset 0 on.
func (f *fixture) roundTrip(config streams.ProducerConfig) {
	stream, sent := f.stream(), samples()
	f.publishWith(stream, config, sent...)
	got := f.another().stored(stream)
	f.Len(got, len(sent))
	for i, want := range sent {
		want.Stream, want.Offset = stream, uint64(i)
		f.Equal(want, *got[i])
	}
}

func (messageTests) RoundTrip(f *fixture) { f.roundTrip(streams.ProducerConfig{}) }

func (messageTests) RoundTripPacked(f *fixture) { f.roundTrip(streams.ProducerConfig{Pack: true}) }

func (messageTests) NormalForms(f *fixture) {
	at := time.Unix(1_700_000_000, 999_999_999).In(time.FixedZone("east", 3600))
	stream := f.stream(
		streams.Message{Body: []byte{}, Headers: map[string]any{}, Stream: "ignored", Offset: 99, Producer: "ignored"},
		streams.Message{Time: at, Headers: map[string]any{"int": math.MaxInt, "time": at}},
	)
	at = at.Truncate(time.Second)
	f.Equal([]*streams.Message{
		{Stream: stream},
		{Stream: stream, Offset: 1, Time: at.UTC(), Headers: map[string]any{"int": int64(math.MaxInt), "time": at.UTC()}},
	}, f.stored(stream))
}

func (messageTests) Largest(f *fixture) {
	m := fullMessage()
	m.Body = noise(1, streams.MaxBodyBytes)
	for _, key := range numbers(0, 8) {
		m.Headers[key] = strings.Repeat(key, 4096)
	}
	got := f.stored(f.stream(m, m))
	f.Len(got, 2)
	for _, delivered := range got {
		f.True(bytes.Equal(m.Body, delivered.Body), "the body changed")
		f.Equal(m.Headers, delivered.Headers)
	}
}

func (messageTests) RefusedByField(f *fixture) {
	stream := f.stream()
	producer := f.producer(stream, streams.ProducerConfig{})
	for field, m := range map[string]streams.Message{
		"Key":                        {Key: strings.Repeat("k", 256)},
		"Filter":                     {Filter: "nul\x00"},
		"ID":                         {ID: "urn:uuid:1"},
		"CorrelationID":              {CorrelationID: "\xff"},
		"ContentType":                {ContentType: "tëxt"},
		"Type":                       {Type: "amqp-1.0"},
		"Time":                       {Time: time.Unix(-1, 0)},
		"Sequence":                   {Sequence: math.MaxUint64},
		`Headers["x-stream-offset"]`: {Headers: map[string]any{"x-stream-offset": 1}},
		`Headers["CC"]`:              {Headers: map[string]any{"CC": "a"}},
		`Headers["bytes"]`:           {Headers: map[string]any{"bytes": []byte{1}}},
		`Headers["nan"]`:             {Headers: map[string]any{"nan": math.NaN()}},
	} {
		var refused *streams.MessageError
		err := producer.Send(f.ctx, m)
		f.ErrorIs(err, streams.ErrInvalidMessage, field)
		f.ErrorAs(err, &refused)
		f.Equal(field, refused.Field)
	}
	f.ErrorIs(producer.Send(f.ctx, streams.Message{Body: make([]byte, streams.MaxBodyBytes+1)}), streams.ErrTooLarge)
	f.NoError(producer.Publish(f.ctx, text("valid")))
	f.Equal([]string{"valid"}, bodies(f.stored(stream)))
}

func (messageTests) StayValid(f *fixture) {
	stream := f.stream()
	f.publishApart(stream, numbered(0, 40)...)
	got := f.read(stream, whole(streams.ReaderConfig{Prefetch: 1}))
	f.Equal(numbers(0, 40), bodies(got))
}

func (messageTests) AppendingToABodyHarmsNoOther(f *fixture) {
	got := f.stored(f.stream(numbered(0, 20)...))
	for _, m := range got {
		_ = append(m.Body, noise(1, 16)...)
	}
	f.Equal(numbers(0, 20), bodies(got))
}

func (messageTests) ClonesOutliveReusedBuffers(f *fixture) {
	stream, sent := f.stream(), numbered(0, 40)
	for i := 0; i < len(sent); i += 3 {
		sent[i].Key, sent[i].Headers = string(sent[i].Body), map[string]any{"n": string(sent[i].Body)}
	}
	f.publishApart(stream, sent...)
	var clones []*streams.Message
	for m, err := range f.reader(stream, whole(streams.ReaderConfig{ReuseBuffers: true, Prefetch: 1})).Messages(f.ctx) {
		f.NoError(err)
		clones = append(clones, m.Clone())
	}
	f.Equal(f.stored(stream), clones)
	f.Equal(numbers(0, 40), bodies(clones))
}

func (messageTests) Gzip(f *fixture)   { f.compressed(streams.Gzip) }
func (messageTests) Snappy(f *fixture) { f.compressed(streams.Snappy) }
func (messageTests) LZ4(f *fixture)    { f.compressed(streams.LZ4) }
func (messageTests) Zstd(f *fixture)   { f.compressed(streams.Zstd) }

func (f *fixture) compressed(codec streams.Compression) {
	if !f.supports(Compression) {
		return
	}
	config := streams.ProducerConfig{Compression: codec}
	f.roundTrip(config)

	stream := f.stream()
	f.publishWith(stream, config, numbered(0, 1000)...)
	f.Equal(numbers(500, 511), bodies(f.read(stream, streams.ReaderConfig{From: streams.Offset(500), Until: streams.Offset(510)})))
	f.Equal(numbers(997, 1000), bodies(f.read(stream, streams.ReaderConfig{From: streams.Tail(3), Until: streams.End()})))

	incompressible := noise(1, streams.MaxBodyBytes)
	f.publishWith(stream, config, streams.Message{Body: incompressible})
	got := f.read(stream, streams.ReaderConfig{From: streams.Offset(1000), Until: streams.End()})
	f.Len(got, 1)
	f.True(bytes.Equal(incompressible, got[0].Body), "the body changed")
}
