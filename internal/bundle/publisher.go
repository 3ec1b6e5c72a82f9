package bundle

import (
	"context"
	"slices"
	"sync"

	"github.com/runnel/runnel/transport"
)

type publisher struct {
	sealer // used by the sending goroutine

	mu sync.Mutex
	// awaited has, for each unconfirmed batch, how many of the link's are.
	awaited []int
}

// NewPublisher returns a publisher that stores each batch as bundles on link, which
// must neither pack nor compress.
func NewPublisher(link transport.Publisher, codec transport.Compression) transport.Publisher {
	return &publisher{sealer: sealer{link: link, codec: codec, headers: map[string]any{header: version}}}
}

func (p *publisher) NewBatch() transport.Batch { return new(batch) }

func (p *publisher) Send(ctx context.Context, sending transport.Batch) error {
	b := sending.(*batch)
	if err := p.seal(ctx, b); err != nil {
		return err
	}
	// DropThrough may have emptied the first few.
	unsent := b.sealed[slices.IndexFunc(b.sealed, func(inner transport.Batch) bool { return inner.Size() > 0 }):]
	p.mu.Lock()
	p.awaited = append(p.awaited, len(unsent))
	p.mu.Unlock()
	for _, inner := range unsent {
		if err := p.link.Send(ctx, inner); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) Confirmed(ctx context.Context) (batches int, err error) {
	for batches == 0 && err == nil {
		var confirmed int
		confirmed, err = p.link.Confirmed(ctx)
		p.mu.Lock()
		for ; confirmed > 0; confirmed-- {
			p.awaited[batches]--
			if p.awaited[batches] == 0 {
				batches++
			}
		}
		p.awaited = slices.Delete(p.awaited, 0, batches)
		p.mu.Unlock()
	}
	return batches, err
}

func (p *publisher) Close() error { return p.link.Close() }
