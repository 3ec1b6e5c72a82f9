package integration_test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
	amqp10 "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
)

// officialClient connects rabbitmq-stream-go-client to the shared broker.
func officialClient(t testing.TB) *official.Environment {
	t.Helper()
	// Its default socket buffer of 8 KiB stalls on loopback.
	env, err := official.NewEnvironment(official.NewEnvironmentOptions().
		SetUri(shared.get(t).NativeURL()).SetReadBuffer(0).SetWriteBuffer(0).SetRPCTimeout(patience))
	require.NoError(t, err)
	t.Cleanup(func() { env.Close() })
	return env
}

func officialNumbered(first, last int) []message.StreamMessage {
	var messages []message.StreamMessage
	for _, body := range numbers(first, last) {
		messages = append(messages, amqp10.NewMessage([]byte(body)))
	}
	return messages
}

// officialPublish returns once the messages are confirmed.
func officialPublish(t testing.TB, stream string, options *official.ProducerOptions, messages ...message.StreamMessage) {
	t.Helper()
	producer, err := officialClient(t).NewProducer(stream, options.SetConfirmationTimeOut(patience))
	require.NoError(t, err)
	confirms := producer.NotifyPublishConfirmation()
	require.NoError(t, producer.BatchSend(messages))
	for left := len(messages); left > 0; {
		for _, status := range receive(t, confirms) {
			require.True(t, status.IsConfirmed(), status.GetError())
			left--
		}
	}
	require.NoError(t, producer.Close())
}

type officialDelivery struct {
	*amqp10.Message
	// entries is how many log entries the message's chunk has.
	entries int
}

func officialFromFirst() *official.ConsumerOptions {
	return official.NewConsumerOptions().SetOffset(official.OffsetSpecification{}.First())
}

// officialRead returns the first n messages that a consumer gets.
func officialRead(t testing.TB, stream string, options *official.ConsumerOptions, n int) []officialDelivery {
	t.Helper()
	deliveries := make(chan officialDelivery, 10_000)
	consumer, err := officialClient(t).NewConsumer(stream, func(c official.ConsumerContext, m *amqp10.Message) {
		deliveries <- officialDelivery{m, int(c.GetEntriesCount())}
	}, options)
	require.NoError(t, err)
	defer consumer.Close()
	return take(t, deliveries, n)
}

func officialBodies(deliveries []officialDelivery) []string {
	var all []string
	for _, d := range deliveries {
		all = append(all, string(d.GetData()))
	}
	return all
}

// verbatim makes the official client store any bytes as a message.
type verbatim struct {
	*amqp10.AMQP10
	stored []byte
}

func (v verbatim) MarshalBinary() ([]byte, error) { return v.stored, nil }

func publishVerbatim(t testing.TB, stream string, stored []byte) {
	t.Helper()
	officialPublish(t, stream, official.NewProducerOptions(), verbatim{amqp10.NewMessage(nil), stored})
}

func encode(t testing.TB, m amqp10.Message) []byte {
	t.Helper()
	encoded, err := m.MarshalBinary()
	require.NoError(t, err)
	return encoded
}

// amqpChannel connects amqp091-go.
func amqpChannel(t testing.TB, b *testbroker.Broker) *amqp091.Channel {
	t.Helper()
	conn, err := amqp091.Dial(b.AMQPURL())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}

// amqpPublish returns once the messages are confirmed.
func amqpPublish(t testing.TB, ch *amqp091.Channel, queue string, messages ...amqp091.Publishing) {
	t.Helper()
	require.NoError(t, ch.Confirm(false))
	for _, m := range messages {
		confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, m)
		require.NoError(t, err)
		stored, err := confirm.WaitContext(bounded(t))
		require.NoError(t, err)
		require.True(t, stored)
	}
}

// amqpRead returns the first n messages of a stream that pass the filter, if any.
func amqpRead(t testing.TB, stream string, n int, filter ...any) []amqp091.Delivery {
	t.Helper()
	ch := amqpChannel(t, shared.get(t))
	require.NoError(t, ch.Qos(n, 0, false))
	arguments := amqp091.Table{"x-stream-offset": "first"}
	if len(filter) > 0 {
		arguments["x-stream-filter"] = filter
	}
	deliveries, err := ch.Consume(stream, "", false, false, false, false, arguments)
	require.NoError(t, err)
	return take(t, deliveries, n)
}

func amqpBodies(deliveries []amqp091.Delivery) []string {
	var all []string
	for _, d := range deliveries {
		all = append(all, string(d.Body))
	}
	return all
}

func declareQueue(t testing.TB, ch *amqp091.Channel, name string, arguments amqp091.Table) {
	t.Helper()
	_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
	require.NoError(t, err)
}

// drainQueue empties an ordinary queue and returns the bodies.
func drainQueue(t testing.TB, ch *amqp091.Channel, name string) (all []string) {
	t.Helper()
	for {
		d, found, err := ch.Get(name, true)
		require.NoError(t, err)
		if !found {
			return all
		}
		require.False(t, d.Redelivered, "someone consumed from the queue")
		all = append(all, string(d.Body))
	}
}
