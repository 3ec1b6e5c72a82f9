package partition

import (
	"context"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/bundle"
	"github.com/runnel/runnel/internal/checkpoint"
	"github.com/runnel/runnel/internal/forward"
	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

const (
	// idleStep is how often an idle partition attends to its incomplete messages.
	idleStep = 250 * time.Millisecond
	// Bundles are unpacked a little at a time, to bound memory and to stay in the
	// processor's cache.
	unpackMessages = 512
	unpackBytes    = 256 << 10
	// maxBatchOverhead ends a batch whose messages keep that much alive beside their
	// bodies, which a few compressed bytes can make them do.
	maxBatchOverhead = 64 << 20
)

// fill adds the next messages to those pending. There may be none.
func (p *Partition) fill(ctx context.Context, reuse bool) error {
	rest := p.Pending()
	if len(rest) == 0 {
		p.accounted = p.expandedBytes()
	}
	selected, err := p.next(ctx, reuse && len(rest) == 0)
	if err != nil {
		return err
	}
	if len(rest) > 0 {
		selected = append(rest, selected...)
	}
	p.pending = selected
	return nil
}

// next selects some of what is fetched, after fetching once if nothing is, and adds
// their places to the progress.
func (p *Partition) next(ctx context.Context, reuse bool) ([]transport.Message, error) {
	if !p.unselected() {
		if err := p.fetch(ctx, reuse); err != nil {
			return nil, err
		}
	}
	if !p.backfilled {
		if err := p.assembler.Backfill(ctx, p.config.Cursor.Transport, p.fetched, p.wants); err != nil {
			return nil, err
		}
		p.backfilled = true
	}

	if !reuse { // the handler may keep what is pending
		p.unpacked = nil
	}
	added := &p.added
	added.Places, added.Bundles = added.Places[:0], added.Bundles[:0]
	selected := p.selectPlain()
	if p.unselected() {
		selected = p.selectBundled(selected, reuse)
	}

	// Until its first fetch, the cursor's mark may be of a bundle that is half handled.
	if last := p.cursor.Last(); !p.unselected() && last.Next <= p.cursor.Next() {
		added.After = checkpoint.Place{Mark: last}
	} else if len(added.Places) > 0 {
		added.After = added.Places[len(added.Places)-1]
	}
	selected = p.skip(selected)
	added.Incomplete, added.Spans = p.assembler.Oldest(p.cursor.Next()), p.assembler.TakeSpans()
	if p.keeper == nil { // only a save would ever drop them
		added.Spans, added.Bundles = nil, added.Bundles[:0]
	}
	p.progress.Extend(*added)
	added.After = checkpoint.Place{}
	return selected, nil
}

// skip leaves out the messages that were handled ahead of the checkpoint, or that the
// reader does not want, and their places.
func (p *Partition) skip(selected []transport.Message) []transport.Message {
	ahead, skips := p.progress.Ahead(), p.config.Skips
	if len(ahead) == 0 && skips == nil {
		return selected
	}
	places, kept := p.added.Places, 0
	for i := range selected {
		if m := &selected[i]; (skips == nil || !skips(m)) && !ahead.Has(m) {
			selected[kept], places[kept] = *m, places[i]
			kept++
		}
	}
	p.added.Places = places[:kept]
	return selected[:kept]
}

// expandedBytes adds up the memory that messages have taken beyond the bytes that arrived.
func (p *Partition) expandedBytes() int64 { return p.expanded + p.cursor.Expanded() }

func (p *Partition) unselected() bool { return len(p.fetched) > 0 || p.bundles.Left() > 0 }

func (p *Partition) fetch(ctx context.Context, reuse bool) (err error) {
	p.backfilled = false
	if !p.assembler.Waiting() {
		p.fetched, err = p.cursor.Fetch(ctx, reuse, 0)
		return err
	}
	began := time.Now()
	if p.fetched, err = p.cursor.Fetch(ctx, reuse, idleStep); err == nil {
		p.assembler.Idle(min(time.Since(began), idleStep))
	}
	return err
}

// wants reports whether a stored message passes the filter, and is not yet handled.
func (p *Partition) wants(m *transport.Message) bool {
	selects := p.config.Cursor.Selects
	return m.Offset >= p.start.Position() && (selects == nil || selects(m))
}

// selectPlain takes the fetched messages up to the next bundle. It returns those to
// deliver, in place, and notes their places.
func (p *Partition) selectPlain() []transport.Message {
	if p.bundles.Left() > 0 {
		return nil
	}
	fetched, selects, named, start := p.fetched, p.config.Cursor.Selects, p.keeper != nil, p.start.Position()
	places, taken, kept := p.added.Places, 0, 0
	for ; taken < len(fetched); taken++ {
		m := &fetched[taken]
		if selects != nil && !selects(m) {
			continue
		}
		if bundle.Is(m) && m.Offset >= start {
			break
		}
		place := checkpoint.Place{Mark: scan.Mark{Next: m.Offset + 1}}
		if named {
			place.Fingerprint = scan.Fingerprint(m)
		}
		whole := m.Headers == nil || p.assembler.Add(m)
		if !whole || m.Offset < start {
			continue
		}
		if m.Headers != nil {
			forward.Unwrap(m)
		}
		if kept != taken {
			fetched[kept] = *m
		}
		places, kept = append(places, place), kept+1
	}
	p.fetched, p.added.Places = fetched[taken:], places
	return fetched[:kept:kept]
}

// selectBundled returns first and then the messages of the next bundles, with any
// plain ones between those.
func (p *Partition) selectBundled(first []transport.Message, reuse bool) []transport.Message {
	var selected []transport.Message
	if reuse {
		clear(p.unpacked)
		selected = p.unpacked[:0]
	}
	selected = append(selected, first...)
	for before := p.expanded; p.unselected() && len(selected) < unpackMessages && p.expanded-before < unpackBytes; {
		if p.bundles.Left() == 0 {
			p.expanded += int64(p.openBundle())
		}
		from, count := len(selected), min(p.bundles.Left(), unpackMessages-len(selected))
		selected = slices.Grow(selected, count)[:from+count]
		selected = selected[:from+p.bundles.Read(selected[from:])]
		p.expanded += int64(p.bundles.HeaderBytes())
		for i := from; i < len(selected); i++ {
			p.added.Places = append(p.added.Places, p.open.After(selected[i].Index))
			if selected[i].Headers != nil {
				forward.Unwrap(&selected[i])
			}
		}
		selected = append(selected, p.selectPlain()...)
	}
	if reuse {
		p.unpacked = selected
	}
	return selected
}

// openBundle opens the first fetched message, and returns its size unpacked. One that
// cannot be opened stays where it is, to be delivered as a plain message.
func (p *Partition) openBundle() int {
	m := &p.fetched[0]
	if err := p.bundles.Open(m); err != nil {
		p.config.Log.Warn("runnel: cannot open a bundle, so it is delivered as one message, marked Partial", "offset", m.Offset, "error", err)
		m.Partial = true
		return 0
	}
	p.fetched, p.open = p.fetched[1:], checkpoint.Bundle{Mark: scan.After(m), Count: p.bundles.Left()}
	p.added.Bundles = append(p.added.Bundles, p.open)
	size := p.bundles.Size()
	if p.open.Next == p.start.Next {
		p.bundles.Skip(p.start.Index)
	}
	return size
}
