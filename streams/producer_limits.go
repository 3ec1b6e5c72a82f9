package streams

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/split"
)

// sizeLimitWait keeps an alarm, in which the broker does not tell its limit, from
// holding NewProducer up for good.
const sizeLimitWait = 3 * time.Second

// askSizeLimit is for a producer that is not running yet. If it fails, the writers ask again.
func (p *Producer) askSizeLimit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sizeLimitWait)
	defer cancel()
	_ = p.writers[0].learnSizeLimit(ctx)
}

// learnSizeLimit finds out how large the parts of a split message may be.
func (w *writer) learnSizeLimit(ctx context.Context) error {
	p := w.producer
	p.mu.Lock()
	known := p.sizeLimit > 0
	p.mu.Unlock()
	if known || !p.config.Split || w.sizer == nil {
		return nil
	}
	limit, err := w.sizer.Fit(ctx, split.FullSize)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sizeLimit = limit
	return nil
}

// awaitEarlier waits for the confirms of the batches before the one that was refused,
// so that the producer does not stop with those in doubt.
func (w *writer) awaitEarlier(ctx context.Context) {
	p := w.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	for w.sent > 1 && p.wait(ctx) == nil {
		continue
	}
}

// unlessHopeless returns what broke a link, or a final error if the same batch has
// broken one link after another. It is the last resort for a refusal that no backend
// knows, which would otherwise be sent without end.
func (w *writer) unlessHopeless(opened time.Time, cause error) error {
	w.producer.mu.Lock()
	defer w.producer.mu.Unlock()
	if w.sent == 0 || !errors.Is(cause, ErrUnavailable) || !w.resends.Failed(opened, cause) {
		return cause
	}
	return fmt.Errorf("%w: the link broke each time that they were sent, and the broker's log may say why; last: %s",
		ErrUndeliverable, cause.Error())
}
