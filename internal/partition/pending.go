package partition

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// reportInterval keeps OnHandled current when a run of messages is slow.
	reportInterval = 100 * time.Millisecond
	// passTime bounds how long a filter delays a close or a hand-over.
	passTime = 3 * time.Second
)

// Pending returns the messages that are fetched and not yet handled.
func (p *Partition) Pending() []transport.Message { return p.pending[p.progress.Handled():] }

// Number returns a number that grows whenever the first pending message is handled.
func (p *Partition) Number() int { return p.progress.Number() }

// Await returns once messages are pending, or cursor.ErrAtStop at the stop. With
// reuse it may overwrite those that are handled.
func (p *Partition) Await(ctx context.Context, reuse bool) error {
	p.progress.SkipCommitted()
	for len(p.Pending()) == 0 {
		if err := p.fill(ctx, reuse); err != nil {
			if errors.Is(err, cursor.ErrAtStop) {
				p.progress.Finish()
			}
			return err
		}
	}
	return nil
}

// AwaitBatch is Await for a batch, which it returns. After its first message it
// waits up to maxWait for either limit to be reached.
func (p *Partition) AwaitBatch(ctx context.Context, maxMessages, maxBytes int, maxWait time.Duration) ([]*transport.Message, error) {
	if err := p.Await(ctx, false); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	size, bytes, expanded := 0, 0, p.expandedBytes()
	// An error of fill that is final comes again after this batch.
	for err := error(nil); err == nil && size < maxMessages && bytes < maxBytes; {
		if pending := p.Pending(); size < len(pending) {
			size, bytes = size+1, bytes+len(pending[size].Body)
		} else if p.expandedBytes()-expanded-int64(bytes) > maxBatchOverhead {
			break
		} else if err = waiting.Err(); err == nil {
			err = p.fill(waiting, false)
		}
	}
	batch, pending := make([]*transport.Message, size), p.Pending()
	for i := range batch {
		batch[i] = &pending[i]
	}
	return batch, ctx.Err()
}

// PassFiltered moves partitions that have stopped past what the broker's filter
// skipped, so that retention does not overtake their checkpoints for nothing. It
// takes at most half the time that ctx has left.
func PassFiltered(ctx context.Context, partitions ...*Partition) {
	limit := passTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = wake.ForEach(ctx, len(partitions), func(ctx context.Context, i int) error {
		partitions[i].passFiltered(ctx)
		return nil
	})
}

// passFiltered gives up at a match or an error, which the next run meets again.
func (p *Partition) passFiltered(ctx context.Context) {
	if !p.savesItself() || !p.progress.State().Active || len(p.Pending()) > 0 || p.HasTarget() {
		return
	}
	for end := p.cursor.SeekEnd(ctx); (p.cursor.Next() < end || p.unselected()) && len(p.Pending()) == 0; {
		if err := p.fill(ctx, false); err != nil {
			return
		}
	}
}

// Each offers up to limit pending messages one by one, until a save is due or ctx ends.
// It returns false if handle refused one, which stays pending.
func (p *Partition) Each(ctx context.Context, limit int, handle func(*transport.Message) bool) bool {
	messages, reports := p.Pending(), p.config.OnHandled != nil
	messages = messages[:min(len(messages), limit)]
	if p.savesItself() {
		messages = messages[:min(len(messages), max(p.config.CommitEvery-p.unsaved, 0))]
	}
	for i := range messages {
		if ctx.Err() != nil {
			break
		}
		if !handle(&messages[i]) {
			return false
		}
		p.Advance(1)
		if reports && time.Since(p.reportedAt) > reportInterval {
			p.report()
		}
	}
	return true
}

// Advance marks the next n pending messages as handled.
func (p *Partition) Advance(n int) {
	p.progress.Advance(n)
	p.count(n)
}

func (p *Partition) count(n int) {
	p.unsaved += n
	p.unreported += n
}

func (p *Partition) report() {
	if p.config.OnHandled != nil && p.unreported > 0 {
		p.config.OnHandled(p.unreported)
		p.reportedAt = time.Now()
	}
	p.unreported = 0
}
