package sequence

import (
	"context"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/transport"
)

// firstRange is how many offsets the search for a stamp begins with.
const firstRange = 64

// stampBefore searches back from the end, as far as floor, for this name's last stamp.
func (h *History) stampBefore(ctx context.Context, floor uint64, end transport.End) (highest uint64, err error) {
	see := func(m *transport.Message) {
		if m.Producer == h.name {
			highest = max(highest, m.Sequence)
		}
	}
	if end.Last != nil {
		see(end.Last)
	}
	if highest == 0 {
		err = scan.Backward(ctx, h.transport, h.stream, floor, end.Next, firstRange, see, func() bool { return highest > 0 })
	}
	return highest, err
}

// lastStamp repeats stampBefore until no new stamp appears, since the last writes of
// a broken link may still be landing.
func (h *History) lastStamp(ctx context.Context, floor uint64, end transport.End) (highest uint64, err error) {
	for {
		found, err := h.stampBefore(ctx, floor, end)
		// Where the broker deduplicates, it covers those writes.
		if err != nil || found <= highest || h.tracker != nil {
			return max(highest, found), err
		}
		highest, floor = found, max(floor, end.Next)
		if end, err = h.transport.End(ctx, h.stream); err != nil {
			return 0, err
		}
	}
}

// checkReadable makes a producer that could not search fail now, not at its first reconnect.
func (h *History) checkReadable(ctx context.Context) error {
	link, err := h.transport.Subscribe(ctx, transport.SubscriptionConfig{Stream: h.stream, Prefetch: 1})
	if err == nil {
		link.Close()
	}
	return err
}
