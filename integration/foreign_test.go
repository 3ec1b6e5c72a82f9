package integration_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	amqp10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// foreign is a message outside the subset, as another client stored it.
type foreign struct {
	stored []byte
	// body and partial are what the stream protocol delivers.
	body    string
	partial bool
	// poison says that the broker cannot hand it over AMQP 0-9-1.
	poison bool
	// trimmed says that the broker drops the odd part first, so that AMQP cannot tell.
	trimmed bool
}

func foreignMessages(t *testing.T) map[string]foreign {
	const notAMQP = "\xff\xfe not a message"
	sequence := "\x00\x53\x76\xc0\x03\x01\x54\x07" // an amqp-sequence section that holds 7
	old, data := isRabbitMQ3(shared.get(t)), [][]byte{[]byte("body")}
	withHeader := func(value any) []byte {
		return encode(t, amqp10.Message{Data: data, ApplicationProperties: map[string]any{"h": value}})
	}
	withProperties := func(data [][]byte, properties amqp10.MessageProperties) []byte {
		return encode(t, amqp10.Message{Data: data, Properties: &properties})
	}
	return map[string]foreign{
		"two data sections": {stored: encode(t, amqp10.Message{Data: [][]byte{[]byte("bo"), []byte("dy")}}), body: "body"},
		"text value":        {stored: encode(t, amqp10.Message{Value: "body"}), body: "body"},
		"sequence":          {stored: []byte(sequence), body: sequence, partial: true},
		"not AMQP 1.0":      {stored: []byte(notAMQP), body: notAMQP, partial: true, poison: true},
		"uuid header":       {stored: withHeader(amqp10.UUID{1}), body: "body", partial: true, poison: true},
		"200 kB header":     {stored: withHeader(strings.Repeat("h", 200_000)), body: "body", poison: true},
		"NaN header":        {stored: withHeader(math.NaN()), body: "body", partial: true, poison: old, trimmed: true},
		"no body":           {stored: withProperties(nil, amqp10.MessageProperties{MessageID: "id"}), poison: !old},
		"long content type": {
			stored: withProperties(data, amqp10.MessageProperties{ContentType: strings.Repeat("c", 300)}), body: "body", partial: true, poison: true,
		},
		"annotation without x-": {
			stored: encode(t, amqp10.Message{Data: data, Annotations: amqp10.Annotations{"plain": "a"}}), body: "body", partial: true, poison: !old, trimmed: true,
		},
	}
}

// streamAround returns a stream with a message at offset 20, between ordinary ones.
func streamAround(t *testing.T, stored []byte) string {
	stream, client := newStream(t, streams.StreamConfig{}), connect(t, native)
	publish(t, client, stream, numbered(0, 19)...)
	publishVerbatim(t, stream, stored)
	publish(t, client, stream, numbered(21, 25)...)
	return stream
}

func TestForeignMessages(t *testing.T) {
	t.Parallel()
	for name, f := range foreignMessages(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stream := streamAround(t, f.stored)
			want := append(append(numbers(0, 19), f.body), numbers(21, 25)...)
			for _, p := range protocols {
				got, err := tryRead(bounded(t), connect(t, p), stream, everything())
				if p == amqp && f.poison {
					assert.ErrorIs(t, err, streams.ErrUnreadable)
					assert.ErrorContains(t, err, "after offset 19")
					assert.Equal(t, numbers(0, 19), bodies(got))
					continue
				}
				require.NoError(t, err, p)
				require.Equal(t, want, bodies(got), p)
				assert.Equal(t, f.partial && (p == native || !f.trimmed), got[20].Partial, p)
			}
		})
	}
}

func TestForeignMessagesCanBeParked(t *testing.T) {
	t.Parallel()
	stream, client := newStream(t, streams.StreamConfig{}), connect(t, native)
	var want, names []string
	all := foreignMessages(t)
	for name, f := range all {
		publishVerbatim(t, stream, f.stored)
		want, names = append(want, f.body), append(names, name)
	}
	require.NoError(t, newReader(t, client, stream, everything()).Run(bounded(t), func(context.Context, *streams.Message) error {
		return streams.Park(errors.New("foreign"))
	}))
	for _, p := range protocols { // no copy is poison
		copies := read(t, connect(t, p), stream+".parked", everything())
		require.Equal(t, want, bodies(copies), p)
		for i, m := range copies {
			assert.Subset(t, m.Headers, map[string]any{streams.SourceOffsetHeader: int64(i), streams.CauseHeader: "foreign"})
			tooLarge := names[i] == "200 kB header"
			assert.Equal(t, all[names[i]].partial || tooLarge, m.Partial, names[i])
			assert.Equal(t, tooLarge, m.Headers[streams.DroppedHeader] == `1: headers["h"]`, names[i])
		}
	}
}

// routedMessages returns a stream that other clients have filled with all they can,
// and what each protocol delivers from it.
func routedMessages(t *testing.T) (stream string, want map[protocol][]streams.Message) {
	stream, ch := newStream(t, streams.StreamConfig{}), amqpChannel(t, shared.get(t))
	const uuid, replyTo = "urn:uuid:123e4567-e89b-12d3-a456-426614174000", "answers/é 1"
	key, long, inMilliseconds := stream+".eu.created", strings.Repeat("l", 5000), time.Unix(1_700_000_000_000, 0).UTC()
	login, err := amqp091.ParseURI(shared.get(t).AMQPURL())
	require.NoError(t, err)
	require.NoError(t, ch.QueueBind(stream, stream+".#", "amq.topic", false, nil))
	require.NoError(t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm("amq.topic", key, true, false, amqp091.Publishing{
		Body: []byte("routed"), MessageId: uuid, ReplyTo: replyTo, UserId: login.Username, Priority: 7, Expiration: "60000", Timestamp: inMilliseconds,
		Headers: amqp091.Table{
			"bytes": []byte("abc"), "long": long, "latin": "caf\xe9", "x-request-id": "r", "CC": []any{"nobody"},
			"x-list": []any{int32(1), "a", amqp091.Table{"k": true}},
		},
	})
	require.NoError(t, err)
	require.True(t, confirm.Wait())
	publishVerbatim(t, stream, encode(t, amqp10.Message{
		Data: [][]byte{[]byte("direct")}, Properties: &amqp10.MessageProperties{Subject: "subject", To: "to", ReplyTo: "answers"},
		ApplicationProperties: map[string]any{"list": []any{"a", int64(1000)}, "map": map[string]any{"k": "v"}, "huge": uint64(math.MaxUint64)},
	}))

	want = map[protocol][]streams.Message{}
	for _, p := range protocols {
		binary := func(text string) any { return pick[any](p, []byte(text), text) }
		want[p] = []streams.Message{{
			Stream: stream, Body: []byte("routed"), ID: uuid, Time: inMilliseconds,
			Envelope: &streams.Envelope{Exchange: "amq.topic", RoutingKey: key, ReplyTo: replyTo, UserID: login.Username, Priority: 7, TTL: time.Minute},
			Headers: map[string]any{
				"bytes": binary("abc"), "long": binary(long), "latin": binary("caf\xe9"), "x-request-id": "r", "CC": []any{"nobody"},
				"x-list": []any{int32(1), "a", map[string]any{"k": true}},
			},
		}, {
			Stream: stream, Offset: 1, Body: []byte("direct"),
			Envelope: &streams.Envelope{Subject: pick(p, "subject", ""), To: pick(p, "to", ""), ReplyTo: "answers"},
			Headers: map[string]any{
				"list": []any{"a", int64(1000)}, "map": map[string]any{"k": "v"}, "huge": pick[any](p, uint64(math.MaxUint64), int64(-1)),
			},
		}}
	}
	return stream, want
}

func TestCopiesOfForeignMessagesReadTheSameOnEveryPairing(t *testing.T) {
	t.Parallel()
	stream, want := routedMessages(t)
	clients := map[protocol]*streams.Client{native: connect(t, native), amqp: connect(t, amqp)}
	for _, source := range protocols {
		originals := read(t, clients[source], stream, everything())
		require.Equal(t, want[source], originals, source)
		sameAsOriginals := func(copies []streams.Message, how ...any) {
			require.Len(t, copies, len(originals), how)
			for i, m := range copies {
				m.Stream = stream
				assert.Equal(t, originals[i], m, "read over %s, then %v", source, how)
			}
		}
		for _, writer := range protocols {
			destination := newStream(t, streams.StreamConfig{})
			publish(t, clients[writer], destination, originals...)
			for _, reader := range protocols {
				sameAsOriginals(read(t, clients[reader], destination, everything()), writer, reader)
			}

			seen := amqpRead(t, destination, 1)[0] // by a client that knows nothing of Runnel
			assert.Subset(t, seen.Headers, amqp091.Table{"bytes": "abc", "x-request-id": "r", "x-list": []any{int32(1), "a", amqp091.Table{"k": true}}})
			assert.NotContains(t, seen.Headers, "CC", "it would route the copy")
			assert.Equal(t, originals[0].ReplyTo(), seen.ReplyTo)
			assert.Equal(t, originals[0].ID, seen.MessageId)
			assert.Equal(t, pick(writer, originals[0].RoutingKey(), destination), seen.RoutingKey)
			assert.Contains(t, seen.Headers["runnel-fields"], "v=1&exchange=amq.topic&routing_key=")
		}

		require.NoError(t, newReader(t, clients[source], stream, everything()).Run(bounded(t), func(context.Context, *streams.Message) error {
			return pick(source, streams.Park, streams.Reject)(errors.New("foreign"))
		}))
		for _, reader := range protocols {
			copies := read(t, clients[reader], stream+pick(source, ".parked", ".dlq"), everything())
			for _, m := range copies {
				for _, key := range []string{streams.SourceStreamHeader, streams.SourceOffsetHeader, streams.SourceReaderHeader, streams.CauseHeader} {
					delete(m.Headers, key)
				}
			}
			sameAsOriginals(copies, "parked", reader)
		}
	}
}

func TestPoisonLeavesTheRestOfTheClientAlone(t *testing.T) {
	t.Parallel()
	poisoned, healthy := streamAround(t, []byte("poison")), newStream(t, streams.StreamConfig{})
	client := connect(t, amqp)
	producer := newProducer(t, client, healthy, streams.ProducerConfig{})
	require.NoError(t, producer.Publish(bounded(t), numbered(1, 1)...))
	neighbour := newReader(t, client, healthy, streams.ReaderConfig{From: streams.First()})
	delivered, _ := follow(t, neighbour)

	got, err := tryRead(bounded(t), client, poisoned, unhandled())
	require.ErrorIs(t, err, streams.ErrUnreadable)
	assert.Equal(t, numbers(0, 19), bodies(got))

	require.NoError(t, producer.Publish(bounded(t), numbered(2, 3)...))
	assert.Equal(t, numbers(1, 3), take(t, delivered, 3))
	assert.Zero(t, neighbour.Stats(bounded(t)).Reconnects)
	assert.Zero(t, producer.Stats().Reconnects)

	// The checkpoint stands before the message, so an operator can step over it.
	got, err = tryRead(bounded(t), client, poisoned, unhandled())
	require.ErrorContains(t, err, "after offset 19")
	assert.Empty(t, got)
	require.NoError(t, client.SetCheckpoint(bounded(t), streams.ReaderRef{Stream: poisoned, Name: worker}, streams.Offset(21)))
	assert.Equal(t, numbers(21, 25), bodies(read(t, client, poisoned, unhandled())))
}

func TestPoisonAtTheEndOfTheStream(t *testing.T) {
	t.Parallel()
	stream, client := newStream(t, streams.StreamConfig{}), connect(t, amqp)
	publish(t, client, stream, numbered(0, 19)...)
	publishVerbatim(t, stream, []byte("poison"))

	got, err := tryRead(bounded(t), client, stream, everything())
	assert.ErrorIs(t, err, streams.ErrUnreadable)
	assert.ErrorContains(t, err, "after offset 19")
	assert.Equal(t, numbers(0, 19), bodies(got))
}
