package cursor

import (
	"context"
	"fmt"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

// Offsets have gaps: the broker's tracking entries take some, its filter skips
// chunks, and retention removes segments. One rule tells them apart, by what was
// true when the gap arrived at the link:
//
//   - If the stream still held the gap's first offset, nothing was lost.
//   - If not, but the link had kept up, a loss is unlikely, and gets a warning.
//   - Otherwise it is ErrExpired.

// unbroken returns how many of the messages come before a gap that retention has
// passed, and that gap.
func (c *Cursor) unbroken(ctx context.Context, link *link, messages []transport.Message) (int, arrival, error) {
	expected := c.next
	if messages[len(messages)-1].Offset-expected == uint64(len(messages)-1) {
		return len(messages), arrival{}, nil
	}
	for i := range messages {
		offset := messages[i].Offset
		if offset != expected && expected < c.stop {
			gap, err := link.arrivals.await(ctx, transport.Gap{From: expected, To: offset})
			if gap.err != nil && gap.keptUp {
				// The link broke before it could answer. Another would fetch its messages
				// again, unless retention has removed them.
				first, _, _ := c.config.Transport.Resolve(ctx, c.config.Link.Stream, transport.Position{Kind: transport.AtFirst})
				if first > expected {
					gap.oldest, err = first, nil
				}
			}
			if err != nil || gap.oldest > expected {
				return i, gap, err
			}
			if gap.late {
				break
			}
		}
		expected = offset + 1
	}
	return len(messages), arrival{}, nil
}

// crossExpired reports a gap at the cursor that retention has passed, and returns
// nil if reading goes on.
func (c *Cursor) crossExpired(ctx context.Context, link *link, gap arrival) error {
	t, stream, log := c.config.Transport, c.config.Link.Stream, c.config.Reconnector.Log
	if !c.since.IsZero() {
		// The reader's start is a time, so the gap may lie wholly before it.
		retained, err := scan.HoldsEarlier(ctx, t, stream, c.since)
		if retained || err != nil {
			return err
		}
	}
	unlikely := gap.keptUp || link.relayed && c.next < c.target.Next
	if !unlikely && !c.config.SkipExpired && gap.oldest <= maxTrackingRun {
		var err error
		if unlikely, err = scan.SeemsWhole(ctx, t, stream); err != nil {
			return err
		}
	}
	switch {
	case unlikely:
		log.Warn("runnel: retention may have removed offsets that the broker did not send; "+
			"they probably held no message for this reader", "from", c.next, "oldest", gap.oldest)
	case c.config.SkipExpired:
		log.Warn("runnel: skipping offsets that retention removed", "from", c.next, "oldest", gap.oldest)
	default:
		return fmt.Errorf("%w: the reader is at offset %d, and the stream now starts at %d", ErrExpired, c.next, gap.oldest)
	}
	return nil
}
