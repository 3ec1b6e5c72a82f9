package integration_test

// Each test here is a row of the table of differences in docs/transports.md.

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	amqp10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

func TestDifferenceCompressing(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := newStream(t, streams.StreamConfig{})
		_, err := connect(t, p).NewProducer(bounded(t), stream, streams.ProducerConfig{Compression: streams.Zstd})
		assert.ErrorIs(t, err, pick(p, nil, errors.ErrUnsupported))
	})
}

func TestDifferenceReadingCompressed(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, writer := newStream(t, streams.StreamConfig{}), connect(t, native)
		publish(t, writer, stream, numbered(0, 1)...)
		publishWith(t, writer, stream, streams.ProducerConfig{Compression: streams.Gzip}, numbered(2, 3)...)
		publish(t, writer, stream, numbered(4, 4)...)

		got, err := tryRead(bounded(t), connect(t, p), stream, everything())
		if p == amqp && isRabbitMQ3(shared.get(t)) {
			assert.ErrorIs(t, err, streams.ErrUnreadable)
			return
		}
		require.NoError(t, err)
		assert.Equal(t, pick(p, numbers(0, 4), []string{"0", "1", "4"}), bodies(got))
	})
}

func TestDifferenceSequenceInCompressedEntries(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for name, others := range map[string]int{"alone": 0, "after others": 3} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				stream, writer, client := newStream(t, streams.StreamConfig{}), connect(t, native), connect(t, p)
				named, compressing := streams.ProducerConfig{Name: worker}, streams.ProducerConfig{Name: worker, Compression: streams.Zstd}
				publish(t, writer, stream, numbered(1, others)...)
				crashWith(t, native, stream, compressing, 10)
				if p == amqp {
					_, err := client.NewProducer(bounded(t), stream, named)
					require.ErrorIs(t, err, errors.ErrUnsupported)
					publishWith(t, writer, stream, compressing) // as the error advises
				}
				if p == amqp && isRabbitMQ3(shared.get(t)) {
					_, err := client.NewProducer(bounded(t), stream, named)
					require.ErrorIs(t, err, streams.ErrUnreadable)
					return
				}
				publishWith(t, client, stream, named) // a run that sends nothing must forget nothing
				publishWith(t, client, stream, named, sequenced(1, 20)...)
				assert.Equal(t, numbers(1, 20), storedByWorker(t, writer, stream))
			})
		}
	})
}

func TestDifferencePack(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		publishWith(t, client, stream, streams.ProducerConfig{Pack: true}, numbered(1, 100)...)
		lastChunk := read(t, client, stream, streams.ReaderConfig{From: streams.Last(), Until: streams.End()})
		entries := officialRead(t, stream, officialFromFirst(), 100)[99].entries
		assert.Equal(t, pick(p, 100, 1), len(lastChunk)/entries, "messages in each entry")
	})
}

func TestDifferenceSecondProducerOfOneName(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, other := newStream(t, streams.StreamConfig{}), connect(t, p)
		first := resume(t, connect(t, p), stream, 0, 3)
		if p == amqp {
			_, err := other.NewProducer(briefly(t), stream, streams.ProducerConfig{Name: worker})
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NoError(t, first.Close())
		}
		resume(t, other, stream, 3, 5)
	})
}

func TestDifferenceSequenceOfAnotherClient(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := newStream(t, streams.StreamConfig{})
		officialPublishNamed(t, stream, 1, 5)
		producer := newProducer(t, connect(t, p), stream, streams.ProducerConfig{Name: worker})
		assert.EqualValues(t, pick(p, 5, 0), producer.LastSequence())
	})
}

func TestDifferenceOffsetTracking(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		_, err := offsets.NewServer(client.Transport())
		assert.ErrorIs(t, err, pick(p, nil, errors.ErrUnsupported))

		publish(t, client, stream, numbered(0, 9)...)
		env := officialStore(t, stream, 3)
		assert.Equal(t, numbers(pick(p, 4, 0), 9), bodies(read(t, client, stream, unhandled())))
		tracked, err := env.QueryOffset(worker, stream)
		require.NoError(t, err)
		assert.EqualValues(t, pick(p, 9, 3), tracked)
	})
}

func TestDifferencePrefetch(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := newStream(t, streams.StreamConfig{})
		publishWith(t, connect(t, native), stream, streams.ProducerConfig{Pack: true}, numbered(1, 10)...)
		link, err := connect(t, p).Transport().Subscribe(bounded(t), transport.SubscriptionConfig{
			Stream: stream, From: transport.Position{Kind: transport.AtFirst}, Prefetch: 1,
		})
		require.NoError(t, err)
		defer link.Close()
		var delivery transport.Delivery
		require.NoError(t, link.Next(bounded(t), &delivery))
		assert.Len(t, delivery.Messages, pick(p, 10, 1))
	})
}

func TestDifferenceEmptyStream(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p, streams.WithQuietPeriod(time.Hour))
		_, err := tryRead(pick(p, bounded, briefly)(t), client, stream, everything())
		assert.ErrorIs(t, err, pick(p, nil, context.DeadlineExceeded))
		assert.Empty(t, read(t, connect(t, p), stream, everything()))
	})
}

func TestDifferenceRetentionEndsAtATrackingEntry(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		const segment = 50_000
		stream, client := newStream(t, streams.StreamConfig{MaxBytes: 3 * segment / 2, SegmentBytes: segment}), connect(t, p)
		full := streams.Message{Body: make([]byte, segment)}
		publish(t, client, stream, full)
		officialStore(t, stream, 100) // opens the second segment
		publish(t, client, stream, full)
		publish(t, client, stream, numbered(1, 1)...)
		eventually(t, "the first segment is removed", func() bool {
			extents, err := client.Extents(bounded(t), stream)
			return err == nil && extents[0].First > 0
		})
		config := streams.ReaderConfig{From: streams.Offset(1), Until: streams.End()}
		_, err := tryRead(bounded(t), client, stream, config)
		assert.ErrorIs(t, err, pick(p, nil, streams.ErrExpired))
		config.SkipExpired = true
		assert.Len(t, read(t, client, stream, config), 2)
	})
}

func TestDifferenceRecreatedShorterStream(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		publish(t, client, stream, numbered(0, 9)...)
		require.Len(t, read(t, client, stream, unhandled()), 10)
		require.NoError(t, client.Delete(bounded(t), stream))
		require.NoError(t, client.Declare(bounded(t), stream, streams.StreamConfig{}))
		publish(t, client, stream, numbered(0, 2)...)

		began := time.Now()
		_, err := tryRead(bounded(t), client, stream, unhandled())
		assert.ErrorIs(t, err, streams.ErrRecreated)
		if p == amqp {
			assert.Greater(t, time.Since(began), 5*time.Second, "a trailing replica needs time to catch up")
		}
	})
}

func TestDifferenceForeignHeaders(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := newStream(t, streams.StreamConfig{})
		publishVerbatim(t, stream, encode(t, amqp10.Message{
			Data: [][]byte{{1}}, ApplicationProperties: map[string]any{"binary": []byte("bytes"), "huge": uint64(math.MaxUint64)},
		}))
		got := read(t, connect(t, p), stream, everything())
		require.Len(t, got, 1)
		assert.Equal(t, pick(p,
			map[string]any{"binary": []byte("bytes"), "huge": uint64(math.MaxUint64)},
			map[string]any{"binary": "bytes", "huge": int64(-1)},
		), got[0].Headers)
	})
}

func TestDifferenceStoredTime(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client, config := newStream(t, streams.StreamConfig{}), connect(t, p), everything()
		publish(t, client, stream, numbered(0, 0)...)
		config.StoredAt = true
		assert.Equal(t, p == amqp, read(t, client, stream, config)[0].StoredAt().IsZero())
	})
}

func TestDifferenceNamesOfPartitions(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		super := newName(t)
		require.NoError(t, officialClient(t).DeclareSuperStream(super, official.NewBindingsOptions([]string{"east", "west"})))
		extents, err := connect(t, p).Extents(bounded(t), super)
		assert.ErrorIs(t, err, pick(p, nil, streams.ErrStreamNotFound))
		assert.Len(t, extents, pick(p, 2, 0))
	})
}

func TestDifferenceCheckOfBindingKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		super := newName(t)
		require.NoError(t, officialClient(t).DeclareSuperStream(super, official.NewBindingsOptions([]string{"east", "west"})))
		for _, keys := range [][]string{{"west", "east"}, {"east"}} {
			_, err := connect(t, p, streams.WithBindingKeys(super, keys...)).Exists(bounded(t), super)
			assert.ErrorIs(t, err, pick(p, streams.ErrConflict, nil), "%q", keys)
		}
	})
}

func TestDifferenceDeletedPartition(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		super, client := newStream(t, streams.StreamConfig{Partitions: 3}), connect(t, p)
		require.NoError(t, client.Delete(bounded(t), super+"-1"))
		partitions, err := client.Transport().Partitions(bounded(t), super)
		require.NoError(t, err)
		assert.Equal(t, pick(p, []string{super + "-0", super + "-2"}, []string{super + "-0"}), partitions)
	})
}

func TestDifferenceStreamNamedLikeAPartition(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		super, client := newName(t), connect(t, p)
		require.NoError(t, client.Declare(bounded(t), super+"-0", streams.StreamConfig{LeaderLocator: "balanced"}))
		assert.ErrorIs(t, client.Declare(bounded(t), super, streams.StreamConfig{Partitions: 2}), pick(p, streams.ErrConflict, nil))
		require.NoError(t, client.Delete(bounded(t), super+pick(p, "-0", "")))
	})
}

func TestDifferenceStreamDeletedUnderAnIdleProducer(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		producer := newProducer(t, client, stream, streams.ProducerConfig{})
		require.NoError(t, client.Delete(bounded(t), stream))
		if p == native {
			eventually(t, "the producer stops", func() bool { return producer.Flush(bounded(t)) != nil })
		}
		require.NoError(t, client.Declare(bounded(t), stream, streams.StreamConfig{}))
		assert.ErrorIs(t, producer.Publish(bounded(t), numbered(1, 1)...), pick(p, streams.ErrStreamNotFound, nil))
		assert.Len(t, read(t, client, stream, everything()), pick(p, 0, 1))
	})
}

func TestDifferenceDetailOfErrors(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, queue, client := newStream(t, streams.StreamConfig{MaxBytes: 1234567}), newName(t), connect(t, p)
		err := client.Declare(bounded(t), stream, streams.StreamConfig{MaxBytes: 1})
		require.ErrorIs(t, err, streams.ErrConflict)
		pick(p, assert.NotContains, assert.Contains)(t, err.Error(), "1234567")

		declareQueue(t, amqpChannel(t, shared.get(t)), queue, nil)
		_, err = client.NewReader(bounded(t), queue, everything())
		require.ErrorIs(t, err, streams.ErrStreamNotFound)
		assert.Equal(t, p == amqp, errors.Is(err, streams.ErrNotStream))
	})
}

func TestDifferenceOrdinaryQueueWithoutReadPermission(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		queue, ch := uniqueName(), amqpChannel(t, private.get(t))
		declareQueue(t, ch, queue, amqp091.Table{"x-queue-type": "classic"})
		client := connectWith(t, p, queue, writeStream, writeDefault)
		err := tryPublish(bounded(t), client, queue, streams.ProducerConfig{}, numbered(1, 1)...)
		assert.ErrorIs(t, err, pick(p, streams.ErrStreamNotFound, nil))
		assert.Equal(t, pick(p, nil, numbers(1, 1)), drainQueue(t, ch, queue))
	})
}

func TestAMissingStreamWithAWideNameIsNotFound(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		_, err := connect(t, p).Transport().Partitions(bounded(t), uniqueName()+"日本語")
		assert.ErrorIs(t, err, streams.ErrStreamNotFound)
	})
}

func TestDifferenceAGroupOnAPartitionThatIsNotNamedAfterItsSuperStream(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		super, partition := newName(t), newName(t)
		client := connect(t, p, streams.WithBindings(super, streams.Binding{Key: "key", Partition: partition}))
		require.NoError(t, client.Declare(bounded(t), super, streams.StreamConfig{}))
		t.Cleanup(func() { assert.NoError(t, client.Delete(bounded(t), super)) })
		publish(t, client, partition, numbered(0, 0)...)
		config := streams.ReaderConfig{Name: worker, SingleActive: true, From: streams.First()}
		delivered, stop := follow(t, newReader(t, client, super, config))
		receive(t, delivered)

		joined, ended := wake.NewSignal(), make(chan error, 1)
		reader := newReader(t, watchJoins(t, p, partition, joined), partition, config)
		go func() {
			ended <- reader.Run(context.Background(), func(context.Context, *streams.Message) error { return nil })
		}()
		defer reader.Close()
		defer stop()
		if p == amqp || isRabbitMQ3(shared.get(t)) {
			receive(t, joined)
			return
		}
		err := receive(t, ended)
		assert.ErrorIs(t, err, streams.ErrInvalidConfig)
		assert.ErrorContains(t, err, "under another stream's name")
	})
}
