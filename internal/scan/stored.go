package scan

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// seeksAtOnce is several, as over AMQP a time after the last message takes a quiet period.
	seeksAtOnce = 8
	seekGrowth  = 4
)

// StoredAt returns the second in which the broker stored the first message at or after an
// offset, and now if that is earlier. The stream must have such a message.
//
// Where the protocol does not deliver that time, StoredAt seeks by time until it has
// found it. A guess, which may be zero, ends that search at once if it is right.
func StoredAt(ctx context.Context, t transport.Transport, stream string, from uint64, now, guess time.Time) (time.Time, error) {
	offset, stored, err := firstFrom(ctx, t, stream, from)
	if err != nil || !stored.IsZero() {
		return time.Unix(min(stored.Unix(), now.Unix()), 0), err
	}
	// The message was stored in the second early or later, and before the second late.
	const unknown = -1
	early, late := int64(unknown), now.Unix()+1
	for round := 0; late-early > 1; round++ {
		var seconds []int64
		switch {
		case round == 0 && !guess.IsZero():
			seconds = []int64{guess.Unix(), guess.Unix() + 1}
		case early == unknown:
			for step := max(now.Unix()-late, 1); len(seconds) < seeksAtOnce; step *= seekGrowth {
				seconds = append(seconds, max(late-step, 0))
			}
		default:
			for i := range int64(seeksAtOnce) {
				seconds = append(seconds, early+max((late-early)*(i+1)/(seeksAtOnce+1), 1))
			}
		}
		slices.Sort(seconds)
		seconds = slices.DeleteFunc(slices.Compact(seconds), func(second int64) bool { return second >= late })
		reaches := make([]bool, len(seconds))
		err := wake.ForEach(ctx, len(seconds), func(ctx context.Context, i int) error {
			start, found, err := t.Resolve(ctx, stream, transport.Position{Kind: transport.AtTime, Time: time.Unix(seconds[i], 0)})
			reaches[i] = found && start <= offset
			return err
		})
		if err != nil {
			return time.Time{}, err
		}
		// From the latest, since silence is less certain than a delivery.
		for i, second := range slices.Backward(seconds) {
			if reaches[i] {
				early = second
				break
			}
			late = second
		}
	}
	if early == unknown {
		return time.Time{}, fmt.Errorf("%w: retention has just removed offset %d", transport.ErrUnavailable, offset)
	}
	return time.Unix(early, 0), nil
}

// firstFrom describes the first message at or after an offset.
func firstFrom(ctx context.Context, t transport.Transport, stream string, from uint64) (at uint64, stored time.Time, err error) {
	link, err := t.Subscribe(ctx, transport.SubscriptionConfig{Stream: stream, From: offset(from), Prefetch: 1, StoredAt: true})
	if err != nil {
		return 0, stored, err
	}
	defer link.Close()
	found, err := follow(ctx, link, FirstStall, func(m *transport.Message) bool {
		at, stored = m.Offset, m.StoredAt()
		return at < from
	})
	if err == nil && !found {
		err = fmt.Errorf("%w: the message at offset %d did not come", transport.ErrUnavailable, from)
	}
	return at, stored, err
}
