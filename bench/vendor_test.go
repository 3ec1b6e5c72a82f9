//go:build unix

package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"testing"

	vendoramqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"github.com/stretchr/testify/require"
)

// rabbitmq-stream-go-client is used as its documentation shows, but tuned. It
// gets the system's socket buffers, as Runnel does, since its own 8 KiB stall on
// loopback. Its batches of 100 are raised, to spread the cost of a frame. Its credit
// is low for full chunks, where reading ahead costs it more than it gains, and high
// for single messages. Both ways to publish are measured, and ratios
// take the better. Its checksum test stays on, as Runnel's does.
var (
	vendorBatchSize = flag.Int("vendor.batch", 1000, "the most messages in one frame of rabbitmq-stream-go-client")
	vendorQueueSize = flag.Int("vendor.queue", 20_000, "its limit on unconfirmed messages")
	vendorCredits   = flag.Int("vendor.credits", 3, "the full chunks that it reads ahead")
	vendorSocket    = flag.Int("vendor.socket", 0, "its socket buffers in bytes, or 0 to let the system grow them")
)

const (
	vendorSubEntrySize  = 100
	vendorSingleCredits = 50
	// vendorFrameBytes keeps a BatchSend below the largest frame, which it does
	// not divide.
	vendorFrameBytes = 1_000_000
	vendorOverhead   = 128 // of one message, headers included
)

var (
	vendor      = client{name: "vendor", reader: newVendorReader}
	vendorSend  = client{name: "vendor-send", publisher: newVendorSender, reader: newVendorReader}
	vendorBatch = client{name: "vendor-batch", publisher: newVendorBatcher, reader: newVendorReader}
)

func newEnvironment(b *testing.B) *stream.Environment {
	env, err := stream.NewEnvironment(stream.NewEnvironmentOptions().
		SetUri(broker.NativeURL()).SetReadBuffer(*vendorSocket).SetWriteBuffer(*vendorSocket))
	require.NoError(b, err)
	b.Cleanup(func() { env.Close() })
	return env
}

type vendorProducer struct {
	*tally
	producer *stream.Producer
	headers  map[string]any
}

func newVendorProducer(b *testing.B, to target) vendorProducer {
	options := stream.NewProducerOptions().
		SetBatchSize(*vendorBatchSize).SetQueueSize(*vendorQueueSize).SetConfirmationTimeOut(patience)
	if to.mode.packs() {
		options.SetSubEntrySize(min(vendorSubEntrySize, vendorFrameBytes/(to.size+vendorOverhead)))
	}
	if to.mode.deduplicates() {
		options.SetProducerName(rand.Text()) // it numbers the messages itself
	}
	producer, err := newEnvironment(b).NewProducer(to.stream, options)
	require.NoError(b, err)
	p := vendorProducer{newTally(b), producer, to.mode.headers()}
	go p.count(producer.NotifyPublishConfirmation())
	return p
}

// count ends when the environment closes.
func (p vendorProducer) count(confirms stream.ChannelPublishConfirm) {
	for statuses := range confirms {
		for _, status := range statuses {
			if !status.IsConfirmed() {
				p.fail(status.GetError())
			}
		}
		if p.life.Err() == nil {
			p.confirm(len(statuses))
		}
	}
}

func (p vendorProducer) message(body []byte) message.StreamMessage {
	m := vendoramqp.NewMessage(body)
	m.ApplicationProperties = p.headers
	return m
}

type vendorSender struct{ vendorProducer }

func newVendorSender(b *testing.B, to target) publisher {
	return vendorSender{newVendorProducer(b, to)}
}

func (p vendorSender) publish(body []byte, count int) error {
	p.sent.Add(int64(count))
	for range count {
		if err := p.producer.Send(p.message(body)); err != nil {
			return err
		}
	}
	return nil
}

type vendorBatcher struct{ vendorProducer }

func newVendorBatcher(b *testing.B, to target) publisher {
	return vendorBatcher{newVendorProducer(b, to)}
}

func (p vendorBatcher) publish(body []byte, count int) error {
	p.sent.Add(int64(count))
	batch := make([]message.StreamMessage, min(count, *vendorBatchSize, vendorFrameBytes/(len(body)+vendorOverhead)))
	for ; count > 0; count -= len(batch) {
		batch = batch[:min(count, len(batch))]
		for i := range batch {
			batch[i] = p.message(body)
		}
		if err := p.producer.BatchSend(batch); err != nil {
			return err
		}
	}
	return nil
}

func newVendorReader(b *testing.B, from target) reader {
	env := newEnvironment(b)
	credits := int16(*vendorCredits)
	if from.chunks == single {
		credits = vendorSingleCredits
	}
	options := stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()).SetInitialCredits(credits)
	if from.mode == named {
		options.SetConsumerName(rand.Text()).SetAutoCommit(stream.NewAutoCommitStrategy())
	}
	return func(ctx context.Context, handle func([]byte)) error {
		consumer, err := env.NewConsumer(from.stream, func(_ stream.ConsumerContext, m *vendoramqp.Message) {
			handle(m.GetData())
		}, options)
		if err != nil {
			return err
		}
		select {
		case event := <-consumer.NotifyClose():
			return errors.New(event.Reason)
		case <-ctx.Done():
			return consumer.Close()
		}
	}
}
