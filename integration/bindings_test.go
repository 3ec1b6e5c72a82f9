package integration_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	amqp10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

func routed(route streams.Route) streams.ProducerConfig { return streams.ProducerConfig{Route: route} }

// withKeys returns a message for each key, which is also its body.
func withKeys(keys ...string) (messages []streams.Message) {
	for _, key := range keys {
		messages = append(messages, streams.Message{Key: key, Body: []byte(key)})
	}
	return messages
}

// homes returns the partitions in which each body is stored, once for each copy.
func homes(t *testing.T, client *streams.Client, super string) map[string][]string {
	all := map[string][]string{}
	for _, m := range read(t, client, super, everything()) {
		all[string(m.Body)] = append(all[string(m.Body)], strings.TrimPrefix(m.Stream, super))
	}
	return all
}

func officialWithKeys(t *testing.T, keys ...string) string {
	super := newName(t)
	require.NoError(t, officialClient(t).DeclareSuperStream(super, official.NewBindingsOptions(keys)))
	return super
}

func officialPublishKeys(t *testing.T, super string, routing official.RoutingStrategy, keys ...string) {
	producer, err := officialClient(t).NewSuperStreamProducer(super, official.NewSuperStreamProducerOptions(routing))
	require.NoError(t, err)
	confirms := producer.NotifyPublishConfirmation(len(keys))
	for _, key := range keys {
		require.NoError(t, producer.Send(amqp10.NewMessage([]byte(key))))
	}
	for confirmed := 0; confirmed < len(keys); {
		confirmed += len(receive(t, confirms).ConfirmationStatus)
	}
	require.NoError(t, producer.Close())
}

func officialKey(m message.StreamMessage) string { return string(m.GetData()[0]) }

func TestSuperStreamOfTheBrokersOwnCommand(t *testing.T) {
	t.Parallel()
	b, super, keys := private.get(t), uniqueName(), []string{"emea", "amer", "apac"}
	_, err := b.Nodes[0].Streams(bounded(t), "add_super_stream", super, "--binding-keys", "emea, amer,apac", "--max-age", "P7D")
	require.NoError(t, err)

	_, err = dial(t, b.AMQPURL()).Extents(bounded(t), super)
	require.ErrorIs(t, err, streams.ErrStreamNotFound)
	require.ErrorContains(t, err, "WithBindingKeys")

	var log logBuffer
	plain := dial(t, b.NativeURL(), log.option())
	publishWith(t, plain, super, routed(streams.RouteByKey), withKeys(keys...)...)
	assert.NotContains(t, log.String(), "WARN")
	newProducer(t, plain, super, streams.ProducerConfig{})
	assert.Contains(t, log.String(), "by hash")

	var client *streams.Client
	for _, p := range protocols {
		client = dial(t, p.url(b), streams.WithBindingKeys(super, keys...))
		require.NoError(t, client.Declare(bounded(t), super, streams.StreamConfig{MaxAge: 7 * 24 * time.Hour}), p)
		publishWith(t, client, super, routed(streams.RouteByKey), withKeys(keys...)...)
	}
	assert.Equal(t, map[string][]string{
		"emea": {"-emea", "-emea", "-emea"}, "amer": {"-amer", "-amer", "-amer"}, "apac": {"-apac", "-apac", "-apac"},
	}, homes(t, client, super))

	require.NoError(t, client.Delete(bounded(t), super))
	require.NoError(t, plain.Declare(bounded(t), super, streams.StreamConfig{Partitions: 1}), "the exchange is gone")
	require.NoError(t, plain.Delete(bounded(t), super))
}

func TestBindingKeysRouteAsTheOfficialClientDoes(t *testing.T) {
	t.Parallel()
	keys, hashed := []string{"2", "1", "0"}, numbers(10, 29)
	for _, creator := range []protocol{native, amqp, "official"} {
		t.Run("created by "+string(creator), func(t *testing.T) {
			t.Parallel()
			super := newName(t)
			option := streams.WithBindingKeys(super, keys...)
			if creator != "official" {
				require.NoError(t, connect(t, creator, option).Declare(bounded(t), super, streams.StreamConfig{}))
			}
			require.NoError(t, officialClient(t).DeclareSuperStream(super, official.NewBindingsOptions(keys)))
			officialPublishKeys(t, super, official.NewKeyRoutingStrategy(officialKey), keys...)
			officialPublishKeys(t, super, official.NewHashRoutingStrategy(officialKey), hashed...)
			for _, p := range protocols {
				client := connect(t, p, option)
				publishWith(t, client, super, routed(streams.RouteByKey), withKeys(keys...)...)
				publishWith(t, client, super, routed(streams.RouteByHash), withKeys(hashed...)...)
			}

			var log logBuffer
			all := homes(t, connect(t, native, log.option()), super)
			assert.Contains(t, log.String(), "over AMQP a client would miss")
			assert.Len(t, all, len(keys)+len(hashed))
			for key, partitions := range all {
				assert.Equal(t, []string{partitions[0], partitions[0], partitions[0]}, partitions, key)
			}
		})
	}
}

func TestKeysThatBeginWithNumbers(t *testing.T) {
	t.Parallel()
	keys := []string{"0", "1", "other"}
	super := officialWithKeys(t, keys...)
	var nativeLog, amqpLog logBuffer
	publishWith(t, connect(t, native, nativeLog.option()), super, routed(streams.RouteByKey), withKeys(keys...)...)
	assert.Contains(t, nativeLog.String(), "over AMQP a client would miss")
	assert.Len(t, homes(t, connect(t, amqp, streams.WithBindingKeys(super, keys...)), super), 3)

	uninformed := connect(t, amqp, amqpLog.option())
	err := tryPublish(bounded(t), uninformed, super, routed(streams.RouteByKey), withKeys("other")...)
	require.ErrorIs(t, err, streams.ErrInvalidMessage)
	require.ErrorContains(t, err, "WithBindingKeys")
	require.NoError(t, uninformed.Delete(bounded(t), super))
	assert.Contains(t, amqpLog.String(), "other partitions remain")
	require.NoError(t, uninformed.Delete(bounded(t), super+"-other"))
	require.NoError(t, connect(t, native).Declare(bounded(t), super, streams.StreamConfig{Partitions: 1}), "the exchange is gone")
}

func TestPartitionWithTwoKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, p protocol) {
		super := officialWithKeys(t, "amer", "emea")
		order := amqp091.Table{"x-stream-partition-order": int64(2)}
		require.NoError(t, amqpChannel(t, shared.get(t)).QueueBind(super+"-emea", "uk", super, false, order))
		option := streams.WithBindings(super, streams.Binding{Key: "amer", Partition: super + "-amer"},
			streams.Binding{Key: "emea", Partition: super + "-emea"}, streams.Binding{Key: "uk", Partition: super + "-emea"})
		require.NoError(t, connect(t, p, option).Declare(bounded(t), super, streams.StreamConfig{}))

		client, hashed := connect(t, p, pick(p, nil, []streams.Option{option})...), numbers(10, 29)
		publishWith(t, client, super, streams.ProducerConfig{Route: streams.RouteByKey, Deduplicate: p == native}, withKeys("amer", "emea", "uk")...)
		assert.Equal(t, map[string][]string{"amer": {"-amer"}, "emea": {"-emea"}, "uk": {"-emea"}}, homes(t, client, super))

		// Each binding counts in the hash.
		publishWith(t, client, super, routed(streams.RouteByHash), withKeys(hashed...)...)
		all, theirs := homes(t, client, super), official.NewHashRoutingStrategy(officialKey)
		for _, key := range hashed {
			want, err := theirs.Route(amqp10.NewMessage([]byte(key)), []string{"-amer", "-emea", "-emea"})
			require.NoError(t, err)
			assert.Equal(t, want, all[key], key)
		}
	})
}

// The AMQP transport takes a caller's word for the keys because of these answers.
func TestAMQPCannotReadABinding(t *testing.T) {
	t.Parallel()
	super, ch := officialWithKeys(t, "amer"), amqpChannel(t, shared.get(t))
	require.NoError(t, ch.QueueUnbind(super+"-amer", "unbound", super, nil), "as for a binding that exists")
	require.NoError(t, ch.ExchangeDeclare(super, amqp091.ExchangeDirect, true, false, false, false, nil), "x-super-stream is not compared")

	returns := ch.NotifyReturn(make(chan amqp091.Return, 4))
	require.NoError(t, ch.Tx())
	publishBoth := func() {
		for _, key := range []string{"amer", "unbound"} {
			const mandatory = true
			require.NoError(t, ch.PublishWithContext(bounded(t), super, key, mandatory, false, amqp091.Publishing{Expiration: "0"}))
		}
	}
	publishBoth()
	require.NoError(t, ch.TxRollback())
	assert.Empty(t, returns, "a transaction that is rolled back tells nothing")
	publishBoth()
	require.NoError(t, ch.TxCommit())
	assert.Equal(t, "unbound", receive(t, returns).RoutingKey)
	assert.Len(t, read(t, connect(t, native), super, everything()), 1, "the answer costs a message, even an expired one")
}

func TestSendingByKeyAllocatesNothing(t *testing.T) {
	super := officialWithKeys(t, "amer", "emea")
	producer := newProducer(t, connect(t, native), super, routed(streams.RouteByKey))
	ctx, m := bounded(t), streams.Message{Key: "emea", Body: []byte("x")}
	var err error
	allocations := testing.AllocsPerRun(20_000, func() { err = cmp.Or(err, producer.Send(ctx, m)) })
	require.NoError(t, err)
	assert.Zero(t, allocations)
}
