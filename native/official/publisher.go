package official

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// maxUnconfirmed is waited for here, so that the vendor's own wait, which
	// nothing can interrupt, never starts.
	maxUnconfirmed = 20_000
	// confirmHeartbeats is how long a confirm may take. A producer that is blocked
	// in a write misses no heartbeat, so only this shows it a dead peer.
	confirmHeartbeats = 3
)

// publisher is the only writer to the vendor's producers, and uses only BatchSend:
// their Send numbers messages before it orders them.
type publisher struct {
	*session
	config transport.PublisherConfig

	// These belong to the caller of Send.
	producers    map[kind]*stream.Producer
	lastKind     kind
	lastSequence uint64

	stored, freed wake.Signal

	mu          sync.Mutex
	pending     []*pendingBatch
	unconfirmed int // messages
	confirmed   int // batches that Confirmed has yet to report
}

// pendingBatch is a batch on its way.
type pendingBatch struct{ unconfirmed int }

// OpenPublisher opens a link on connections of its own, whatever its Owner.
func (t *Transport) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	switch {
	case config.Compression > transport.Zstd:
		return nil, unsupported(fmt.Sprint("use ", config.Compression))
	case config.Compression != transport.NoCompression && config.Name != "":
		return nil, unsupported("deduplicate compressed messages")
	}
	s, err := t.open(ctx, nil)
	if err != nil {
		return nil, err
	}
	p := &publisher{
		session: s, config: config, producers: map[kind]*stream.Producer{},
		stored: wake.NewSignal(), freed: wake.NewSignal(),
	}
	if _, err := p.producer(ctx, kind{deduplicated: config.Name != ""}); err != nil {
		s.Close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) producer(ctx context.Context, k kind) (*stream.Producer, error) {
	if producer := p.producers[k]; producer != nil {
		return producer, nil
	}
	producer, err := request(ctx, p.session, func(env *stream.Environment) (*stream.Producer, error) {
		producer, err := env.NewProducer(p.config.Stream, p.options(k))
		if err == nil {
			go p.drain(producer.NotifyPublishConfirmation())
		}
		return producer, err
	})
	p.producers[k] = producer
	return producer, err
}

func (p *publisher) options(k kind) *stream.ProducerOptions {
	options := stream.NewProducerOptions().SetQueueSize(maxUnconfirmed).
		SetConfirmationTimeOut(confirmHeartbeats * p.seed.Options.Heartbeat)
	options.SetClientProvidedName(cmp.Or(p.seed.Options.ConnectionName, options.ClientProvidedName))
	if k.deduplicated {
		options.SetProducerName(p.config.Name)
	}
	packed := p.config.Pack || p.config.Compression != transport.NoCompression
	switch {
	case k.filtered:
		options.SetFilter(stream.NewProducerFilter(func(m message.StreamMessage) string { return m.(*outgoing).filter }))
	case packed && !k.deduplicated: // sub-entries would get ids of the vendor's choice
		var codec stream.Compression
		codecs := [...]stream.Compression{codec.None(), codec.Gzip(), codec.Snappy(), codec.Lz4(), codec.Zstd()}
		options.SetSubEntrySize(batchMessages).SetCompression(codecs[p.config.Compression])
	}
	return options
}

func (p *publisher) NewBatch() transport.Batch { return &batch{named: p.config.Name != ""} }

func (p *publisher) Send(ctx context.Context, sending transport.Batch) error {
	b := sending.(*batch)
	// Each kind has its own connection, and the vendor's client tracks confirms
	// by id. So a change of kind, or an id again, waits for all before it.
	room := maxUnconfirmed - len(b.entries)
	if b.kind != p.lastKind || b.kind.deduplicated && b.entries[0].sequence <= p.lastSequence {
		room = 0
	}
	p.lastKind, p.lastSequence = b.kind, b.entries[len(b.entries)-1].sequence
	if err := p.waitFor(ctx, p.freed, func() bool { return p.unconfirmed <= room }); err != nil {
		return err
	}
	producer, err := p.producer(ctx, b.kind)
	if err != nil {
		return err
	}

	f := &pendingBatch{unconfirmed: len(b.entries)}
	messages := b.messages(f)
	p.mu.Lock()
	p.pending = append(p.pending, f)
	p.unconfirmed += f.unconfirmed
	p.mu.Unlock()
	_, err = await(ctx, p.session, func(*stream.Environment) (nothing, error) {
		return nothing{}, producer.BatchSend(messages)
	}, func() {})
	return err
}

func (p *publisher) Confirmed(ctx context.Context) (batches int, err error) {
	err = p.waitFor(ctx, p.stored, func() bool {
		batches, p.confirmed = p.confirmed, 0
		return batches > 0
	})
	return batches, err
}

// waitFor calls ready under the lock until it holds, or the link or ctx ends.
func (p *publisher) waitFor(ctx context.Context, changed wake.Signal, ready func() bool) error {
	for {
		broken := context.Cause(p.life)
		p.mu.Lock()
		done := ready()
		p.mu.Unlock()
		if done {
			return nil
		}
		if broken != nil {
			return broken
		}
		select {
		case <-changed:
		case <-p.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// drain outlasts the link, because the vendor's close blocks on unread confirms.
func (p *publisher) drain(confirms stream.ChannelPublishConfirm) {
	for {
		select {
		case statuses, open := <-confirms:
			if !open {
				_ = p.lost(errors.New("the producer was closed"))
				return
			}
			p.settle(statuses)
		case <-p.closed:
			return
		}
	}
}

func (p *publisher) settle(statuses []*stream.ConfirmationStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, status := range statuses {
		if status == nil {
			continue // the vendor's timeout met a sub-entry twice
		}
		if !status.IsConfirmed() {
			p.fail(status.GetError())
			break
		}
		status.GetMessage().(*outgoing).pendingBatch.unconfirmed--
		p.unconfirmed--
	}
	for len(p.pending) > 0 && p.pending[0].unconfirmed == 0 {
		p.pending = p.pending[1:]
		p.confirmed++
		p.stored.Notify()
	}
	p.freed.Notify()
}

func (p *publisher) fail(reason error) {
	if refused := asRefusal(reason); refused != nil {
		p.end(refused)
	}
	_ = p.lost(fmt.Errorf("no confirm: %w", reason))
}
