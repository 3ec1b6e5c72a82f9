package partition

import (
	"context"

	"github.com/runnel/runnel/internal/cursor"
	"github.com/runnel/runnel/offsets"
)

// Active reports whether the partition is this reader's.
func (p *Partition) Active() bool { return p.progress.State().Active }

// Locate returns the checkpoint at a position.
func (p *Partition) Locate(ctx context.Context, position cursor.Position) (offsets.Checkpoint, error) {
	return p.cursor.Locate(ctx, position)
}

// Seek moves the checkpoint to a target at once, and the next Consume starts there.
// Whatever is handled until then no longer counts.
func (p *Partition) Seek(ctx context.Context, target offsets.Checkpoint) error {
	if p.keeper != nil {
		return p.keeper.Seek(ctx, target)
	}
	p.progress.SetTarget(&target)
	return nil
}

// HasTarget reports whether a seek awaits the next Consume.
func (p *Partition) HasTarget() bool { return p.progress.Target() != nil }

func (p *Partition) startAtTarget() {
	if target := p.progress.Target(); target != nil {
		p.cursor.Seek(*target)
		p.startAt(*target)
		p.placed = true
		p.config.Crashes.Start(nil)
	}
}
