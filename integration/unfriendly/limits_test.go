package unfriendly_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/endpoint"
	"github.com/runnel/runnel/streams"
)

// bodyLimit is the setting that limits a body.
func (v vhost) bodyLimit() string {
	if v.protocol == amqp {
		return "max_message_size"
	}
	return "stream.frame_max"
}

// withStream dials, and declares the stream "s".
func (v vhost) withStream(partitions int) *streams.Client {
	v.t.Helper()
	client := v.dial()
	require.NoError(v.t, client.Declare(bounded(v.t), "s", streams.StreamConfig{Partitions: partitions}))
	return client
}

func (v vhost) stored(client *streams.Client) []streams.Message {
	v.t.Helper()
	messages, err := tryRead(bounded(v.t), client, "s", everything(""))
	require.NoError(v.t, err)
	return messages
}

// withHeaders returns a message whose headers hold that much text.
func withHeaders(bytes int) streams.Message {
	m := streams.Message{Body: []byte("headers"), Headers: map[string]any{}}
	for i := 0; bytes > 0; i, bytes = i+1, bytes-4000 {
		m.Headers[strconv.Itoa(i)] = strings.Repeat("h", min(bytes, 4000))
	}
	return m
}

func TestHeadersOverTheFrameStopTheProducerAfterTheEarlierMessages(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client := v.withStream(0)
		var failure *streams.ProducerError
		require.ErrorAs(t, tryPublish(bounded(t), client, "s", streams.ProducerConfig{}, append(numbered(1, 3), withHeaders(36_000))...), &failure)
		assert.ErrorIs(t, failure, streams.ErrBrokerLimit)
		assert.ErrorContains(t, failure, "frame_max of 32768")
		assert.EqualValues(t, 3, failure.Confirmed)
		assert.Equal(t, numbers(1, 3), bodies(v.stored(client)))
	})
}

func TestABodyOverTheLimitStopsTheProducer(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		producer, err := v.withStream(0).NewProducer(bounded(t), "s", streams.ProducerConfig{})
		require.NoError(t, err)
		fitting := slices.Repeat([]streams.Message{{Body: make([]byte, 10_000)}}, 100)
		require.NoError(t, producer.Publish(bounded(t), fitting...))

		var failure *streams.ProducerError
		require.ErrorAs(t, producer.Publish(bounded(t), streams.Message{Body: make([]byte, 100_000)}), &failure)
		assert.ErrorIs(t, failure, streams.ErrBrokerLimit)
		assert.ErrorContains(t, failure, v.bodyLimit())
		assert.NotErrorIs(t, failure, streams.ErrInvalidMessage, "callers take that for a producer that carries on")
		assert.True(t, failure.Stopped)
		assert.EqualValues(t, len(fitting), failure.Confirmed)
		assert.ErrorIs(t, producer.Close(), failure)
	})
}

// The broker adds headers on delivery, and those must fit the frame too.
func TestTheLargestHeadersThatAreTakenCanBeRead(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, size := v.withStream(0), frameMax
		for ; ; size -= 8 {
			err := tryPublish(bounded(t), client, "s", streams.ProducerConfig{}, withHeaders(size))
			if err == nil {
				break
			}
			require.ErrorIs(t, err, streams.ErrBrokerLimit)
			require.Greater(t, size, frameMax-500)
		}
		assert.Equal(t, withHeaders(size).Headers, v.stored(client)[0].Headers)
	})
}

func TestMessagesThatFitAloneFitInEveryGrouping(t *testing.T) {
	for name, config := range map[string]streams.ProducerConfig{
		"batches":    {},
		"packed":     {Pack: true},
		"bundles":    {Bundle: true},
		"named":      {Bundle: true, Name: "p"},
		"compressed": {Bundle: true, Compression: streams.Zstd, Split: true},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, v vhost) {
				client, sent := v.withStream(0), sequenced(1, 300)
				for i := range sent {
					sent[i].Body = noise(1000 + i)
				}
				sent[100].Body = noise(maxMessageSize)
				require.NoError(t, tryPublish(bounded(t), client, "s", config, sent...))
				got := v.stored(client)
				require.Len(t, got, len(sent))
				for i := range sent {
					require.Equal(t, sent[i].Body, got[i].Body)
					require.Equal(t, sent[i].Sequence, got[i].Sequence)
				}
				if config.Bundle {
					assert.Less(t, got[len(got)-1].Offset, uint64(30), "they are still bundled")
				}
			})
		})
	}
}

func TestSplitGoesByTheBrokersLimit(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client := v.withStream(0)
		sent := []streams.Message{{Body: noise(frameMax)}, withHeaders(10_000), {Body: noise(streams.MaxBodyBytes + 1)}}
		sent[1].Body, sent[1].Key, sent[1].Filter = noise(100_000), strings.Repeat("k", 255), strings.Repeat("f", 255)
		require.NoError(t, tryPublish(bounded(t), client, "s", streams.ProducerConfig{Split: true}, sent...))
		got := v.stored(client)
		require.True(t, slices.Equal(bodies(sent), bodies(got)))
		assert.Equal(t, sent[1].Headers, got[1].Headers)
	})
}

func TestMorePartitionsThanChannels(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, sent := v.withStream(channelMax+2), numbered(1, 1000)
		require.NoError(t, tryPublish(bounded(t), client, "s", streams.ProducerConfig{}, sent...))
		assert.ElementsMatch(t, bodies(sent), bodies(v.stored(client)))
	})
}

func (v vhost) declareOrdinaryQueue(name string) {
	conn, err := amqp091.Dial(v.over(amqp).url())
	require.NoError(v.t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(v.t, err)
	_, err = ch.QueueDeclare(name, true, false, false, false, nil)
	require.NoError(v.t, err)
}

func TestTheQueueLimitIsNamedAndUsedToTheFull(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		client, ctx := v.dial(), bounded(t)
		v.setLimit("max-queues", 4)
		v.declareOrdinaryQueue("queue")
		err := client.Declare(ctx, "queue", streams.StreamConfig{})
		assert.ErrorIs(t, err, streams.ErrNotStream)
		assert.NotErrorIs(t, err, streams.ErrQueueLimit)

		err = client.Declare(ctx, "wide", streams.StreamConfig{Partitions: 4})
		assert.ErrorIs(t, err, streams.ErrQueueLimit)
		assert.ErrorContains(t, err, "max-queues")
		require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{Partitions: 3}), "nothing was left behind, and the last place is free")
		require.NoError(t, client.Declare(ctx, "s", streams.StreamConfig{Partitions: 3}))

		err = client.Declare(ctx, "plain", streams.StreamConfig{})
		assert.ErrorIs(t, err, streams.ErrQueueLimit)
		assert.NotErrorIs(t, err, streams.ErrNotStream)
		v.fails(codeRefused, v.command("", "declare", "plain"), "max-queues")
		v.fails(codeRefused, v.command("", "doctor"), "raise max-queues")
	})
}

func TestAStreamThatWasThereSurvivesARefusedSuperStream(t *testing.T) {
	t.Parallel()
	v := newVhost(t, amqp)
	client, ctx := v.dial(), bounded(t)
	require.NoError(t, client.Declare(ctx, "s-0", streams.StreamConfig{LeaderLocator: "balanced"}))
	v.setLimit("max-queues", 2)
	require.ErrorIs(t, client.Declare(ctx, "s", streams.StreamConfig{Partitions: 3}), streams.ErrQueueLimit)
	for name, want := range map[string]bool{"s-0": true, "s-1": false} {
		exists, err := client.Exists(ctx, name)
		require.NoError(t, err)
		assert.Equal(t, want, exists, name)
	}
}

func TestALimitOnConnectionsIsNamed(t *testing.T) {
	for name, limit := range map[string]func(vhost, int){
		"virtual host": func(v vhost, n int) { v.setLimit("max-connections", n) },
		"user":         func(v vhost, n int) { v.setUserLimit("max-connections", n) },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, v vhost) {
				client := v.withStream(0)
				limit(v, 1)
				if v.protocol == native {
					// The stream protocol ignores the limits, or from 4.2.7 has no code for them.
					if _, err := v.tryDial(); err != nil || isStrict(broker.Version()) {
						assert.ErrorContains(t, err, "connection limit")
					}
					return
				}
				eventually(t, "the broker counts the connection", func() bool {
					other, err := v.tryDial()
					if err == nil {
						other.Close()
					}
					return err != nil && assert.ErrorIs(t, err, streams.ErrConnectionLimit)
				})
				err := tryPublish(bounded(t), client, "s", streams.ProducerConfig{}, numbered(1, 1)...)
				assert.ErrorIs(t, err, streams.ErrConnectionLimit)
				assert.ErrorContains(t, err, "connection limit (1)")
				_, err = client.NewReader(bounded(t), "s", streams.ReaderConfig{From: streams.First()})
				assert.ErrorIs(t, err, streams.ErrConnectionLimit)
				v.fails(codeUnreachable, v.command("", "doctor"), "raise max-connections")
			})
		})
	}
}

// The stream protocol has no channels.
func TestALimitOnChannelsIsNamed(t *testing.T) {
	t.Parallel()
	v := newVhost(t, amqp)
	client := v.withStream(0)
	v.setUserLimit("max-channels", 0)
	_, err := client.NewProducer(bounded(t), "s", streams.ProducerConfig{})
	assert.ErrorIs(t, err, streams.ErrConnectionLimit)
	assert.ErrorContains(t, err, "number of channels")
	_, err = client.NewReader(bounded(t), "s", everything(""))
	assert.ErrorIs(t, err, streams.ErrConnectionLimit)
	v.fails(codeUnreachable, v.command("", "doctor"), "max-channels")
}

func TestDeclaringAnotherFilterSize(t *testing.T) {
	onBoth(t, func(t *testing.T, v vhost) {
		err, version := v.withStream(0).Declare(bounded(t), "s", streams.StreamConfig{FilterBytes: 32}), broker.Version()
		if !isStrict(version) {
			require.NoError(t, err)
			err = v.dial().Declare(bounded(t), "s", streams.StreamConfig{MaxBytes: 1 << 30})
		}
		assert.ErrorIs(t, err, streams.ErrConflict)
		assert.ErrorContains(t, err, "FilterBytes")
	})
}

// isStrict reports whether a version compares FilterBytes, and limits native connections.
func isStrict(version string) bool { return !endpoint.Before(version, 4, 2, 7) && version != "4.3.0" }
