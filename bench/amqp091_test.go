//go:build unix

package bench

import (
	"context"
	"errors"
	"flag"
	"testing"

	amqplib "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// amqp091-go is used as a careful author would for speed. Confirms come through
// one channel, with a window of them in flight, and publishes are not mandatory.
// A reader has a large prefetch, and acknowledges a tenth of it at a time.
var (
	amqp091Window   = flag.Int("amqp091.window", 400, "the confirms that amqp091-go has in flight")
	amqp091Prefetch = flag.Int("amqp091.prefetch", 5000, "the messages that it reads ahead, up to 16 MiB")
)

var amqp091 = client{name: "amqp091", publisher: newAMQP091Publisher, reader: newAMQP091Reader}

func newChannel(b *testing.B) *amqplib.Channel {
	connection, err := amqplib.Dial(broker.AMQPURL())
	require.NoError(b, err)
	b.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	require.NoError(b, err)
	return channel
}

type amqp091Publisher struct {
	*tally
	channel *amqplib.Channel
	window  chan struct{}
	stream  string
	headers amqplib.Table
}

func newAMQP091Publisher(b *testing.B, to target) publisher {
	return newConfirmedChannel(b, to, *amqp091Window)
}

func newConfirmedChannel(b *testing.B, to target, window int) amqp091Publisher {
	p := amqp091Publisher{newTally(b), newChannel(b), make(chan struct{}, window), to.stream, to.mode.headers()}
	require.NoError(b, p.channel.Confirm(false))
	go p.count(p.channel.NotifyPublish(make(chan amqplib.Confirmation, window)))
	return p
}

// count ends when the connection closes.
func (p amqp091Publisher) count(confirms <-chan amqplib.Confirmation) {
	for confirmation := range confirms {
		<-p.window
		if confirmation.Ack {
			p.confirm(1)
		} else {
			p.fail(errors.New("the broker refused a message"))
		}
	}
	p.fail(amqplib.ErrClosed)
}

func (p amqp091Publisher) publish(body []byte, count int) error {
	p.sent.Add(int64(count))
	for range count {
		select {
		case p.window <- struct{}{}:
		case <-p.life.Done():
			return context.Cause(p.life)
		}
		if err := p.channel.Publish("", p.stream, false, false, amqplib.Publishing{Body: body, Headers: p.headers}); err != nil {
			return err
		}
	}
	return nil
}

func newAMQP091Reader(b *testing.B, from target) reader {
	channel := newChannel(b)
	prefetch := min(*amqp091Prefetch, 16<<20/from.size)
	ackEvery := uint64(max(prefetch/10, 1))
	require.NoError(b, channel.Qos(prefetch, 0, false))
	return func(ctx context.Context, handle func([]byte)) error {
		deliveries, err := channel.Consume(from.stream, "", false, false, false, false, amqplib.Table{"x-stream-offset": "first"})
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { channel.Close() })()
		for delivery := range deliveries {
			handle(delivery.Body)
			if delivery.DeliveryTag%ackEvery == 0 && err == nil {
				err = delivery.Ack(true)
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		return errors.Join(amqplib.ErrClosed, err)
	}
}
