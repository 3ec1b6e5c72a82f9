package streams

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/runnel/runnel/internal/forward"
	"github.com/runnel/runnel/internal/split"
)

// Send copies a message and queues it. It blocks only while the buffer is full.
// An error means that the message is not queued.
func (p *Producer) Send(ctx context.Context, m Message) error {
	if p.client.hooks.Send != nil {
		return p.submit(ctx, []Message{m}, false)
	}
	w, err := p.route(ctx, &m)
	if err != nil {
		return during("publish to", p.stream, err)
	}
	p.mu.Lock()
	err = p.awaitRoom(ctx)
	if err == nil {
		err = p.checkSequence(ctx, m.Sequence, p.accepted.Last)
	}
	if err == nil {
		p.enqueue(w, &m)
	}
	p.mu.Unlock()
	return err
}

// SendAll is Send for several messages. It queues all or none.
func (p *Producer) SendAll(ctx context.Context, messages ...Message) error {
	return p.submit(ctx, messages, false)
}

// Publish queues messages and waits until they are confirmed. It queues all or
// none. If they were queued, its error is a *ProducerError.
func (p *Producer) Publish(ctx context.Context, messages ...Message) error {
	return p.submit(ctx, messages, true)
}

func (p *Producer) submit(ctx context.Context, messages []Message, wait bool) (err error) {
	if hook := p.client.hooks.Send; hook != nil {
		headers, done := hook(ctx, Sending{Stream: p.stream, Messages: len(messages)})
		if done != nil {
			defer func() { done(err) }()
		}
		messages = withHeaders(messages, headers)
	}
	targets := make([]*writer, len(messages))
	for i := range messages {
		if targets[i], err = p.route(ctx, &messages[i]); err != nil {
			if len(messages) > 1 {
				err = fmt.Errorf("the message at index %d: %w", i, err)
			}
			return during("publish to", p.stream, err)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil {
		return err
	}
	previous := p.accepted.Last
	for i := range messages {
		if err := p.checkSequence(ctx, messages[i].Sequence, previous); err != nil {
			return err
		}
		previous = max(previous, messages[i].Sequence)
	}
	// Another partition's trouble must not hold this call up.
	var used []*writer
	for i, m := range messages {
		w := targets[i]
		p.enqueue(w, &m)
		if wait && !w.chosen {
			w.chosen, used = true, append(used, w)
		}
	}
	for _, w := range used {
		w.chosen = false
	}
	return p.awaitConfirms(ctx, used)
}

func withHeaders(messages []Message, extra map[string]string) []Message {
	if len(extra) == 0 {
		return messages
	}
	messages = slices.Clone(messages)
	for i := range messages {
		headers := make(map[string]any, len(extra)+len(messages[i].Headers))
		for key, value := range extra {
			headers[key] = value
		}
		maps.Copy(headers, messages[i].Headers)
		messages[i].Headers = headers
	}
	return messages
}

func (p *Producer) validate(m *Message) error {
	switch {
	case p.stamp == "":
	case p.config.Name == "" && m.Sequence != 0 && m.Stream == "": // one that was read gets a new number
		return &MessageError{Field: "Sequence", Reason: "is set, but with Deduplicate the producer numbers messages; give it a Name instead", Err: ErrInvalidMessage}
	case p.config.Name != "" && p.super && m.Key == "":
		return &MessageError{Field: "Key", Reason: "is empty, and a named producer needs it to pick the same partition after a restart", Err: ErrInvalidMessage}
	}
	if len(m.Body) > MaxBodyBytes {
		return p.validateLarge(*m)
	}
	return m.Validate()
}

func (p *Producer) validateLarge(m Message) error {
	limit, remedy := MaxSplitBodyBytes, ""
	if !p.config.Split {
		limit, remedy = MaxBodyBytes, " without ProducerConfig.Split"
	}
	if len(m.Body) > limit {
		return &MessageError{Field: "Body", Reason: fmt.Sprintf("has %d bytes, and the limit is %d%s", len(m.Body), limit, remedy), Err: ErrTooLarge}
	}
	m.Body = nil
	return m.Validate()
}

// checkSequence lets a handler that is retried repeat what its earlier call has queued.
func (p *Producer) checkSequence(ctx context.Context, sequence, previous uint64) error {
	if sequence > previous || p.config.Name == "" || isRetry(ctx) && p.accepted.Has(sequence) {
		return nil
	}
	return during("publish to", p.stream,
		&MessageError{Field: "Sequence", Reason: fmt.Sprintf("is %d, and must be above %d", sequence, previous), Err: ErrSequence})
}

// awaitRoom returns nil when a message may be queued. The lock is held.
func (p *Producer) awaitRoom(ctx context.Context) error {
	for {
		err := ctx.Err()
		switch {
		case p.failure != nil:
			return p.failure
		case p.closing:
			err = ErrClosed
		case err != nil:
		case p.buffered < p.config.BufferBytes:
			return nil
		default:
			err = p.wait(ctx)
		}
		if err != nil {
			return during("publish to", p.stream, err)
		}
	}
}

// enqueue stamps m and copies it into its writer. The lock is held.
func (p *Producer) enqueue(w *writer, m *Message) {
	m.Producer = p.stamp
	if p.stamp != "" {
		if p.config.Name == "" {
			m.Sequence = p.accepted.Last + 1
		}
		repeated := m.Sequence <= p.accepted.Last
		if !repeated {
			p.accepted.Add(m.Sequence)
		}
		if repeated || m.Sequence <= w.stored {
			p.stats.Skipped++
			return
		}
		w.queued = m.Sequence
	}
	p.stats.Pending++
	if forward.Needed(m) {
		forward.Wrap(m)
	}
	partBytes := MaxBodyBytes
	if p.config.Split {
		partBytes = split.PartBytes(m, cmp.Or(p.sizeLimit, split.FullSize))
	}
	if len(m.Body) <= partBytes {
		w.add(m, true)
		return
	}
	for part, last := range split.Parts(*m, partBytes) {
		w.add(&part, last)
	}
}
