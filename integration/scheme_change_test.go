package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/faultproxy"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// resume opens the named producer, which must find stored messages, and sends it
// everything from 1 to last, as a program that starts its input again does.
func resume(t *testing.T, client *streams.Client, stream string, stored, last int) *streams.Producer {
	t.Helper()
	producer := newProducer(t, client, stream, streams.ProducerConfig{Name: worker})
	require.EqualValues(t, stored, producer.LastSequence())
	require.NoError(t, producer.Publish(bounded(t), sequenced(1, last)...))
	require.EqualValues(t, stored, producer.Stats().Skipped)
	return producer
}

// crashable returns a client, and a function that ends it as a crash would: nothing
// more reaches the broker.
func crashable(t *testing.T, p protocol) (client *streams.Client, crash func()) {
	b := shared.get(t)
	proxy := faultproxy.New(t, p.address(b))
	client = dial(t, proxy.URL(p.url(b)), streams.WithCloseTimeout(100*time.Millisecond))
	return client, func() {
		proxy.Refuse()
		proxy.Cut()
		client.Close()
	}
}

func runAndClose(t *testing.T, p protocol, stream string, stored, last int) {
	t.Helper()
	require.NoError(t, resume(t, connect(t, p), stream, stored, last).Close())
}

func runAndCrash(t *testing.T, p protocol, stream string, stored, last int) {
	t.Helper()
	client, crash := crashable(t, p)
	resume(t, client, stream, stored, last)
	crash()
	record, err := connect(t, native).Transport().End(bounded(t), sidename.For("sequence", stream, worker))
	require.NoError(t, err)
	require.NotContains(t, string(record.Last.Body), "closed", "the stop was meant to be unclean")
}

type producerRun func(t *testing.T, p protocol, stream string, stored, last int)

func eachKindOfStop(t *testing.T, test func(t *testing.T, run producerRun)) {
	for name, run := range map[string]producerRun{"clean stop": runAndClose, "crash": runAndCrash} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, run)
		})
	}
}

func TestNamedProducerChangesScheme(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		eachKindOfStop(t, func(t *testing.T, run producerRun) {
			stream, client := newStream(t, streams.StreamConfig{}), connect(t, native)
			for i, p := range []protocol{p, p.other(), p, p.other()} {
				run(t, p, stream, 10*i, 10*i+10)
				publish(t, client, stream, numbered(1, 200)...) // so that its last message is not the stream's
			}
			assert.Equal(t, numbers(1, 40), storedByWorker(t, client, stream))
		})
	})
}

// crashWith is runAndCrash with settings, and without its checks.
func crashWith(t *testing.T, p protocol, stream string, config streams.ProducerConfig, last int) {
	t.Helper()
	client, crash := crashable(t, p)
	require.NoError(t, newProducer(t, client, stream, config).Publish(bounded(t), sequenced(1, last)...))
	crash()
}

func TestFastNamedProducerChangesScheme(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for name, config := range map[string]streams.ProducerConfig{
			"pack": {Name: worker, Pack: true}, "bundle": {Name: worker, Bundle: true, Compression: streams.Zstd},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				stream, client := newStream(t, streams.StreamConfig{}), connect(t, native)
				crashWith(t, p, stream, config, 10)
				crashWith(t, p.other(), stream, config, 20)
				publish(t, client, stream, numbered(1, 200)...) // so that its last message is not the stream's

				holder := newProducer(t, connect(t, p), stream, config)
				require.NoError(t, holder.Publish(bounded(t), sequenced(1, 30)...))
				_, err := connect(t, p).NewProducer(briefly(t), stream, config)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.NoError(t, holder.Close())

				publishWith(t, connect(t, p.other()), stream, config, sequenced(1, 40)...)
				assert.Equal(t, numbers(1, 40), storedByWorker(t, client, stream))
			})
		}
	})
}

func storedByWorker(t *testing.T, client *streams.Client, stream string) (all []string) {
	for _, m := range read(t, client, stream, everything()) {
		if m.Producer == worker {
			all = append(all, string(m.Body))
		}
	}
	return all
}

func TestNamedProducerThatTheBrokerForgot(t *testing.T) {
	t.Parallel()
	eachKindOfStop(t, func(t *testing.T, run producerRun) {
		const segment = 100_000
		stream, client := newStream(t, streams.StreamConfig{SegmentBytes: segment}), connect(t, native)
		run(t, native, stream, 0, 10)

		// The broker keeps 255 writers over a rollover, and each AMQP channel is one.
		conn, err := amqp091.Dial(shared.get(t).AMQPURL())
		require.NoError(t, err)
		defer conn.Close()
		for range 260 {
			ch, err := conn.Channel()
			require.NoError(t, err)
			amqpPublish(t, ch, stream, amqp091.Publishing{})
			require.NoError(t, ch.Close())
		}
		for range 3 {
			publish(t, client, stream, streams.Message{Body: make([]byte, segment)})
		}
		remembered, err := client.Transport().(transport.SequenceTracker).LastSequence(bounded(t), stream, worker)
		require.NoError(t, err)
		require.Zero(t, remembered, "the broker was meant to forget the producer")

		runAndClose(t, native, stream, 10, 20)
		runAndClose(t, amqp, stream, 20, 30)
		assert.Equal(t, numbers(1, 30), storedByWorker(t, client, stream))
	})
}

func TestNamedReaderChangesScheme(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		for name, partitions := range map[string]int{"stream": 0, "super stream": 2} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				stream, writer := newStream(t, streams.StreamConfig{Partitions: partitions}), connect(t, native)
				for i, p := range []protocol{p, p.other(), p} {
					messages := numbered(10*i, 10*i+9)
					for i := range messages {
						messages[i].Key = string(messages[i].Body)
					}
					publish(t, writer, stream, messages...)
					assert.ElementsMatch(t, bodies(messages), bodies(read(t, connect(t, p), stream, unhandled())), p)
				}
				assert.Empty(t, read(t, connect(t, p.other()), stream, unhandled()))
			})
		}
	})
}

func TestNamedReaderChangesSchemeBeforeTheFirstMessage(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, client := newStream(t, streams.StreamConfig{}), connect(t, p)
		require.Empty(t, read(t, client, stream, unhandled()))
		publish(t, client, stream, numbered(1, 3)...)
		assert.Equal(t, numbers(1, 3), bodies(read(t, connect(t, p.other()), stream, unhandled())))
	})
}

func TestNamedReaderChangesSchemeAfterACrash(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream, config := newStream(t, streams.StreamConfig{}), unhandled()
		client, crash := crashable(t, p)
		publish(t, connect(t, p), stream, numbered(0, 9)...)
		config.ManualCommit = true
		reader := newReader(t, client, stream, config)
		for m, err := range reader.Messages(bounded(t)) {
			require.NoError(t, err)
			if m.Offset == 4 {
				require.NoError(t, reader.Commit(bounded(t), m))
			}
		}
		crash()
		assert.Equal(t, numbers(5, 9), bodies(read(t, connect(t, p.other()), stream, unhandled())))
	})
}

func TestGroupKeepsToOneSchemeAtATime(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		stream := newStream(t, streams.StreamConfig{})
		first, second := connect(t, p), connect(t, p.other())
		config := streams.ReaderConfig{Name: worker, From: streams.First(), SingleActive: true}
		publish(t, first, stream, numbered(1, 3)...)
		delivered, stop := follow(t, newReader(t, first, stream, config))
		require.Equal(t, numbers(1, 3), take(t, delivered, 3))

		_, err := second.NewReader(bounded(t), stream, config)
		require.ErrorIs(t, err, streams.ErrMixedGroup)
		assert.ErrorContains(t, err, "has a member on "+string(p))
		publish(t, first, stream, numbered(4, 6)...)
		require.Equal(t, numbers(4, 6), take(t, delivered, 3), "the running member carries on")

		stop()
		publish(t, first, stream, numbered(7, 9)...)
		delivered, _ = follow(t, newReader(t, second, stream, config))
		assert.Equal(t, numbers(7, 9), take(t, delivered, 3))
	})
}
