package memory

import (
	"context"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/envelope"
	"github.com/runnel/runnel/transport"
)

// Subscribe implements [transport.Transport]. Each delivery is one whole chunk,
// and nothing is read ahead.
func (t *Transport) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	l, err := t.openLink(ctx, config.Stream)
	if err != nil {
		return nil, err
	}
	start, err := l.stream.log.seek(config.From)
	if err != nil {
		return nil, err
	}
	s := &subscription{link: l, next: start, filters: slices.Clone(config.Filters), matchUnfiltered: config.MatchUnfiltered, observer: config.Observer}
	s.storedAt = config.StoredAt
	if config.From.Kind == transport.AtOffset {
		s.gap.From = config.From.Offset
	}
	if start <= s.gap.From {
		s.gap.Cause = transport.GapSkipped
	}
	return s, nil
}

type subscription struct {
	link
	next            uint64
	filters         []string
	matchUnfiltered bool
	storedAt        bool
	observer        transport.LinkObserver
	gap             transport.Gap // since the last delivery
	// bodies backs the last delivery. Reuse really overwrites it, so that a test
	// notices a message that is kept for too long.
	bodies []byte
}

func (s *subscription) Next(ctx context.Context, d *transport.Delivery) error {
	c, err := s.awaitChunk(ctx)
	if err != nil {
		return err
	}
	if !d.Reuse {
		d.Messages, s.bodies = nil, nil
	}
	stored, size := c.messages, 0
	for i := range stored {
		size += len(stored[i].Body)
	}
	s.bodies = slices.Grow(s.bodies[:0], size)
	d.Messages = append(d.Messages[:0], stored...)
	for i := range d.Messages {
		m := &d.Messages[i]
		m.Headers = copyTable(m.Headers)
		if m.Body != nil {
			start := len(s.bodies)
			s.bodies = append(s.bodies, m.Body...)
			m.Body = slices.Clip(s.bodies[start:])
		}
	}
	if s.storedAt {
		envelope.Stamp(d.Messages, c.storedAt.Truncate(time.Millisecond).UTC())
	}
	return nil
}

// awaitChunk returns the log's own messages, which must not be changed.
func (s *subscription) awaitChunk(ctx context.Context) (stored chunk, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.waitUntil(ctx, func() bool {
		if s.stream.log.oldest() > s.next {
			s.noteOvertaken()
		}
		for _, c := range s.stream.log.from(s.next) {
			s.next = c.end()
			if len(s.filters) == 0 || slices.ContainsFunc(c.messages, s.matches) {
				s.reportGap(c)
				stored = c
				return true
			}
		}
		return false
	})
	return stored, err
}

// noteOvertaken leaves the cause open if nothing that matches was removed, as a
// broker's link, which reads ahead, would not know it either.
func (s *subscription) noteOvertaken() {
	for value, end := range s.stream.log.removed {
		if end > s.next && (len(s.filters) == 0 || s.matches(transport.Message{Filter: value})) {
			s.gap.Cause = transport.GapJumped
		}
	}
	if s.gap.Cause == transport.GapSkipped {
		s.gap.Cause = transport.GapUnknown
	}
}

func (s *subscription) reportGap(next chunk) {
	if s.gap.To = next.first(); s.gap.To > s.gap.From && s.observer != nil {
		s.observer.Gap(s.gap)
	}
	s.gap = transport.Gap{From: max(s.gap.From, next.end()), Cause: transport.GapSkipped}
}

func (s *subscription) matches(m transport.Message) bool {
	if m.Filter == "" {
		return s.matchUnfiltered
	}
	return slices.Contains(s.filters, m.Filter)
}

func (s *subscription) Oldest(ctx context.Context) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(ctx); err != nil {
		return 0, err
	}
	return s.stream.log.oldest(), nil
}
