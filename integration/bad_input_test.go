package integration_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// useStream tries everything that needs an existing stream.
func useStream(t *testing.T, client *streams.Client, name string) map[string]error {
	ctx, failures := bounded(t), map[string]error{}
	failures["publish"] = tryPublish(ctx, client, name, streams.ProducerConfig{}, numbered(1, 1)...)
	failures["publish with a name"] = tryPublish(ctx, client, name, streams.ProducerConfig{Name: worker}, sequenced(1, 1)...)
	_, failures["read"] = tryRead(ctx, client, name, everything())
	_, failures["read with a name"] = tryRead(ctx, client, name, unhandled())
	_, failures["follow"] = client.NewReader(ctx, name, streams.ReaderConfig{})
	_, failures["extents"] = client.Extents(ctx, name)
	failures["delete"] = client.Delete(ctx, name)
	return failures
}

func requireAbsent(t *testing.T, client *streams.Client, name string) {
	t.Helper()
	exists, err := client.Exists(bounded(t), name)
	require.NoError(t, err)
	require.False(t, exists)
}

func TestMissingStream(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		client, missing, stream := connect(t, p), newName(t), newStream(t, streams.StreamConfig{})
		bystander := newProducer(t, client, stream, streams.ProducerConfig{})
		for operation, err := range useStream(t, client, missing) {
			assert.ErrorIs(t, err, streams.ErrStreamNotFound, operation)
			assert.NotErrorIs(t, err, streams.ErrNotStream, operation)
			assert.ErrorContains(t, err, missing, operation)
		}
		requireAbsent(t, client, missing)
		require.NoError(t, bystander.Publish(bounded(t), numbered(1, 3)...))
		assert.Zero(t, bystander.Stats().Reconnects)
		assert.Equal(t, numbers(1, 3), bodies(read(t, client, stream, everything())))
	})
}

func TestOrdinaryQueueIsLeftAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for _, kind := range []string{"classic", "quorum"} {
			t.Run(kind, func(t *testing.T) {
				queue, client, ch := newName(t), connect(t, p), amqpChannel(t, shared.get(t))
				declareQueue(t, ch, queue, amqp091.Table{"x-queue-type": kind})
				amqpPublish(t, ch, queue, amqp091.Publishing{Body: []byte("theirs")})

				for operation, err := range useStream(t, client, queue) {
					assert.ErrorIs(t, err, streams.ErrStreamNotFound, operation)
				}
				assert.ErrorIs(t, client.Declare(bounded(t), queue, weekly()), streams.ErrNotStream)
				requireAbsent(t, client, queue)
				assert.Equal(t, []string{"theirs"}, drainQueue(t, ch, queue))
			})
		}
	})
}

func TestInvalidRetention(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		client, stream := connect(t, p), newName(t)
		for _, c := range []struct {
			field  string
			config streams.StreamConfig
		}{
			{"MaxAge", streams.StreamConfig{MaxAge: -time.Hour}},
			{"MaxAge", streams.StreamConfig{MaxAge: 1500 * time.Millisecond}},
			{"MaxBytes", streams.StreamConfig{MaxBytes: -1}},
			{"SegmentBytes", streams.StreamConfig{SegmentBytes: 3_000_000_001}},
			{"Partitions", streams.StreamConfig{Partitions: -1}},
			{"LeaderLocator", streams.StreamConfig{LeaderLocator: "nearest"}},
			{"FilterBytes", streams.StreamConfig{FilterBytes: 256}},
		} {
			err := client.Declare(bounded(t), stream, c.config)
			assert.ErrorIs(t, err, streams.ErrInvalidConfig)
			assert.ErrorContains(t, err, c.field)
		}
		requireAbsent(t, client, stream)
		for _, name := range []string{"", "amq.reserved", strings.Repeat("n", 256)} {
			assert.ErrorIs(t, client.Declare(bounded(t), name, weekly()), streams.ErrInvalidConfig, name)
		}
	})
}

func TestRefusedMessageLosesNothingElse(t *testing.T) {
	header := func(key string, value any) streams.Message {
		return streams.Message{Headers: map[string]any{key: value}}
	}
	manyHeaders := streams.Message{Headers: map[string]any{}}
	for _, key := range numbers(1, 11) {
		manyHeaders.Headers[key] = strings.Repeat("h", 4096)
	}
	tooLarge := map[string]streams.Message{"Body": {Body: make([]byte, streams.MaxBodyBytes+1)}, "Headers": manyHeaders}
	outsideSubset := map[string]streams.Message{
		"ID":                 {ID: strings.Repeat("i", 256)},
		"CorrelationID":      {CorrelationID: "urn:uuid:550e8400-e29b-41d4-a716-446655440000"},
		"ContentType":        {ContentType: "tëxt"},
		"Type":               {Type: "amqp-1.0"},
		"Filter":             {Filter: "a\x00b"},
		"Key":                {Key: "\xff"},
		"Time":               {Time: time.Unix(-1, 0)},
		`Headers["x-death"]`: header("x-death", 1),
		`Headers["CC"]`:      header("CC", "queue"),
		`Headers["bytes"]`:   header("bytes", []byte{1}),
		`Headers["uint64"]`:  header("uint64", uint64(1)),
		`Headers["nan"]`:     header("nan", math.NaN()),
		`Headers["nested"]`:  header("nested", map[string]any{}),
		`Headers["lengthy"]`: header("lengthy", strings.Repeat("h", 4097)),
	}
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client, ctx := newStream(t, streams.StreamConfig{}), connect(t, p), bounded(t)
		producer, sent := newProducer(t, client, stream, streams.ProducerConfig{}), 0
		for kind, messages := range map[error]map[string]streams.Message{streams.ErrTooLarge: tooLarge, streams.ErrInvalidMessage: outsideSubset} {
			for field, bad := range messages {
				sent++
				require.NoError(t, producer.Send(ctx, numbered(sent, sent)[0]))
				for _, err := range []error{producer.Send(ctx, bad), producer.Publish(ctx, streams.Message{Body: []byte("all or none")}, bad)} {
					var refused *streams.MessageError
					require.ErrorAs(t, err, &refused, field)
					assert.Equal(t, field, refused.Field)
					assert.ErrorIs(t, err, kind, field)
				}
			}
		}
		require.NoError(t, producer.Flush(ctx))
		assert.Zero(t, producer.Stats().Reconnects)
		assert.Equal(t, numbers(1, sent), bodies(read(t, client, stream, everything())))
	})
}
