package checkpoint

// Number returns the number of the first unhandled message. Those after it count on.
func (p *Progress) Number() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped + int(p.handled.Load())
}

// MarkDone marks the message with a number as handled, whether or not those before it are.
func (p *Progress) MarkDone(number int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := number - p.dropped
	if missing := i + 1 - len(p.done); missing > 0 {
		p.done = append(p.done, make([]bool, missing)...)
	}
	p.done[i] = true
	for next := int(p.handled.Load()); next < len(p.done) && p.done[next]; next++ {
		p.handled.Add(1)
	}
}

// KeepUnhandled leaves only the unhandled messages pending, and remembers the others.
func (p *Progress) KeepUnhandled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forgetHandled()
	p.ahead = p.allAhead()
	unhandled := p.places[:0]
	for i, place := range p.places {
		if i >= len(p.done) || !p.done[i] {
			unhandled = append(unhandled, place)
		}
	}
	p.places, p.done = unhandled, nil
}

// Ahead returns the messages that are handled, although no checkpoint can pass them yet,
// apart from those that are still pending.
func (p *Progress) Ahead() Ranges {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ahead
}

// allAhead is Ahead with the pending messages. The lock is held.
func (p *Progress) allAhead() Ranges {
	var done Ranges
	for i := int(p.handled.Load()) + 1; i < len(p.done); i++ {
		switch {
		case p.done[i] && p.done[i-1]:
			done[len(done)-1].end = p.places[i].id()
		case p.done[i]:
			done = append(done, idRange{p.places[i-1].id(), p.places[i].id()})
		}
	}
	return p.ahead.union(done)
}
