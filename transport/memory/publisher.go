package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/runnel/runnel/transport"
)

// maxBatchBytes is the stream protocol's default frame.
const maxBatchBytes = 1 << 20

// OpenPublisher implements [transport.Transport]. It accepts Pack and Compression,
// and ignores them: readers get the same messages either way.
func (t *Transport) OpenPublisher(ctx context.Context, config transport.PublisherConfig) (transport.Publisher, error) {
	if config.Compression > transport.Zstd {
		return nil, fmt.Errorf("%w: unknown %s", errors.ErrUnsupported, config.Compression)
	}
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	l, err := t.openLink(ctx, config.Stream)
	if err != nil {
		return nil, err
	}
	return &publisher{link: l, name: config.Name}, nil
}

type publisher struct {
	link
	name string
	// unreported counts the stored batches that Confirmed has yet to return.
	unreported int
}

// Lock implements [transport.Locker]. The lock belongs to the first in line whose
// link is not broken.
func (p *publisher) Lock(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stream
	s.lockQueue = slices.DeleteFunc(s.lockQueue, func(other *publisher) bool { return other.broken() != nil })
	if !slices.Contains(s.lockQueue, p) {
		s.lockQueue = append(s.lockQueue, p)
	}
	return p.waitUntil(ctx, func() bool {
		holder := slices.IndexFunc(s.lockQueue, func(other *publisher) bool { return other.name == p.name && other.broken() == nil })
		return s.lockQueue[holder] == p
	})
}

// Ping implements [transport.Pinger].
func (p *publisher) Ping(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usable(ctx)
}

func (p *publisher) NewBatch() transport.Batch { return &batch{producer: p.name} }

func (p *publisher) Send(ctx context.Context, sent transport.Batch) error {
	b, ok := sent.(*batch)
	if !ok {
		return fmt.Errorf("%w: the batch is a %T, from another backend", transport.ErrInvalidConfig, sent)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.usable(ctx); err != nil {
		return err
	}
	if fresh := p.deduplicate(b.messages); len(fresh) > 0 {
		p.stream.store(fresh)
	}
	p.unreported++
	p.stream.wake()
	return nil
}

// deduplicate returns, in a new slice, the messages that a broker would keep.
func (p *publisher) deduplicate(messages []transport.Message) []transport.Message {
	fresh := make([]transport.Message, 0, len(messages))
	for _, m := range messages {
		if p.name != "" && m.Sequence != 0 {
			if m.Sequence <= p.stream.sequences[p.name] {
				continue
			}
			p.stream.sequences[p.name] = m.Sequence
		}
		fresh = append(fresh, m)
	}
	return fresh
}

func (p *publisher) Confirmed(ctx context.Context) (batches int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.waitUntil(ctx, func() bool { return p.unreported > 0 })
	// What was stored is reported before the error that broke the link, except
	// that a cut loses those confirms.
	if p.unreported == 0 || p.wasCut() {
		return 0, err
	}
	batches, p.unreported = p.unreported, 0
	return batches, nil
}

// batch never changes a body or header map that it holds, so the log shares them.
type batch struct {
	producer string
	messages []transport.Message
	size     int
}

func (b *batch) Append(m transport.Message) bool {
	m.Producer = b.producer
	if len(b.messages) > 0 && b.size+storedSize(&m) > maxBatchBytes {
		return false
	}
	m = normalize(m)
	b.messages = append(b.messages, m)
	b.size += storedSize(&m)
	return true
}

func (b *batch) Size() int { return b.size }

func (b *batch) DropThrough(sequence uint64) {
	for i, m := range slices.Backward(b.messages) {
		if m.Sequence != 0 && m.Sequence <= sequence {
			b.drop(i + 1)
			return
		}
	}
}

func (b *batch) Reset() { b.drop(len(b.messages)) }

func (b *batch) drop(count int) {
	for i := range count {
		b.size -= storedSize(&b.messages[i])
	}
	b.messages = slices.Delete(b.messages, 0, count)
}
