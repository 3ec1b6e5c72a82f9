//go:build unix

package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/sidename"
	backend "github.com/runnel/runnel/native/official"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// Runnel runs with its defaults throughout.
var (
	native   = runnel("native", dialNative)
	official = runnel("official", dialOfficial)
	amqp     = runnel("amqp", dialAMQP)
)

type dialer func(context.Context, ...streams.Option) (*streams.Client, error)

func dialNative(ctx context.Context, options ...streams.Option) (*streams.Client, error) {
	return streams.Dial(ctx, broker.NativeURL(), options...)
}

func dialAMQP(ctx context.Context, options ...streams.Option) (*streams.Client, error) {
	return streams.Dial(ctx, broker.AMQPURL(), options...)
}

func dialOfficial(ctx context.Context, options ...streams.Option) (*streams.Client, error) {
	t, err := backend.Dial(ctx, broker.NativeURL(), transport.Options{})
	if err != nil {
		return nil, err
	}
	return streams.New(t, options...), nil
}

func runnel(name string, dial dialer, options ...streams.Option) client {
	connect := func(b *testing.B) *streams.Client {
		c, err := dial(b.Context(), append([]streams.Option{quiet}, options...)...)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, c.Close()) })
		return c
	}
	return client{
		name:      name,
		publisher: func(b *testing.B, to target) publisher { return newRunnelPublisher(b, connect(b), to) },
		reader:    func(b *testing.B, from target) reader { return newRunnelReader(b, connect(b), from) },
	}
}

// newName returns a name with no history, whose side stream goes after the run.
func newName(b *testing.B, c *streams.Client, kind, stream string) string {
	name := rand.Text()
	b.Cleanup(func() {
		if err := c.Delete(context.Background(), sidename.For(kind, stream, name)); !errors.Is(err, streams.ErrStreamNotFound) {
			require.NoError(b, err)
		}
	})
	return name
}

type runnelPublisher struct {
	ctx      context.Context
	producer *streams.Producer
	headers  map[string]any
	named    bool
	sequence uint64
}

func newRunnelPublisher(b *testing.B, c *streams.Client, to target) publisher {
	config := streams.ProducerConfig{Pack: to.mode.packs(), Bundle: to.mode.bundles()}
	if to.mode.deduplicates() {
		config.Name = newName(b, c, "sequence", to.stream)
	}
	producer, err := c.NewProducer(b.Context(), to.stream, config)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, producer.Close()) })
	return &runnelPublisher{ctx: b.Context(), producer: producer, headers: to.mode.headers(), named: config.Name != ""}
}

func (p *runnelPublisher) publish(body []byte, count int) error {
	m := streams.Message{Body: body, Headers: p.headers}
	for range count {
		if p.named {
			p.sequence++
			m.Sequence = p.sequence
		}
		if err := p.producer.Send(p.ctx, m); err != nil {
			return err
		}
	}
	return nil
}

func (p *runnelPublisher) settle() (int, error) {
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	err := p.producer.Flush(ctx)
	return int(p.producer.Stats().Confirmed), err
}

func newRunnelReader(b *testing.B, c *streams.Client, from target) reader {
	config := streams.ReaderConfig{From: streams.First(), ReuseBuffers: from.mode == reuse}
	if from.mode == named {
		config.Name = newName(b, c, "checkpoint", from.stream)
	}
	return func(ctx context.Context, handle func([]byte)) error {
		r, err := c.NewReader(ctx, from.stream, config)
		if err == nil {
			err = r.Run(ctx, func(_ context.Context, m *streams.Message) error {
				handle(m.Body)
				return nil
			})
			if failure := r.Close(); failure != nil {
				return failure
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
}
