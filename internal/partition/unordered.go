package partition

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/runnel/runnel/transport"
)

var errLimit = errors.New("no more messages were asked for")

// Unordered hands out a partition's messages to be finished in any order. They are
// numbered from 0. One goroutine may call Take while another calls Finish, and the
// partition is not otherwise read until End.
type Unordered struct {
	p       *Partition
	first   int // the progress's number for message 0
	untaken []transport.Message
	limited bool
	left    int // of the limit
}

// Unordered starts with the pending messages. Unless limit is math.MaxInt, it hands out
// no more than that many of those, and fetches none.
func (p *Partition) Unordered(limit int) *Unordered {
	u := &Unordered{p: p, first: p.progress.Number(), untaken: p.Pending(), limited: limit < math.MaxInt, left: limit}
	p.pending = nil
	return u
}

// Take returns the next messages, and how much unpacked memory they keep alive. An error
// that is final comes again from Await.
func (u *Unordered) Take(ctx context.Context) (taken []transport.Message, expanded int, err error) {
	for len(u.untaken) == 0 && err == nil && !u.limited {
		u.untaken, err = u.p.next(ctx, false)
	}
	count := min(len(u.untaken), u.left)
	taken, u.untaken, u.left = u.untaken[:count], u.untaken[count:], u.left-count
	if count == 0 && err == nil {
		err = errLimit
	}
	total := u.p.expandedBytes()
	expanded, u.p.accounted = int(total-u.p.accounted), total
	if u.p.config.Cursor.Selects != nil || u.p.config.Skips != nil { // or each might keep a whole chunk alive
		taken = slices.Clone(taken)
		for i := range taken {
			taken[i].Body = bytes.Clone(taken[i].Body)
		}
		expanded = 0
	}
	return taken, expanded, err
}

// Finish marks a message as handled. It returns the error of a save that this made due.
func (u *Unordered) Finish(ctx context.Context, number int) error {
	u.p.progress.MarkDone(u.first + number)
	u.p.count(1)
	return u.p.account(ctx)
}

// End makes the messages that were taken and not finished pending again. They are in order.
func (u *Unordered) End(unfinished []*transport.Message) {
	u.p.progress.KeepUnhandled()
	pending := make([]transport.Message, len(unfinished), len(unfinished)+len(u.untaken))
	for i, m := range unfinished {
		pending[i] = *m
	}
	u.p.pending = append(pending, u.untaken...)
}

// AdvanceExcept marks the next n pending messages as handled, apart from some of them.
func (p *Partition) AdvanceExcept(n int, unhandled []*transport.Message) {
	if len(unhandled) == 0 {
		p.Advance(n)
		return
	}
	stays := make(map[*transport.Message]bool, len(unhandled))
	for _, m := range unhandled {
		stays[m] = true
	}
	u, unfinished := p.Unordered(n), make([]*transport.Message, 0, len(unhandled))
	for i := range n {
		if m := &u.untaken[i]; stays[m] {
			unfinished = append(unfinished, m)
		} else {
			p.progress.MarkDone(u.first + i)
			p.count(1)
		}
	}
	u.untaken = u.untaken[n:]
	u.End(unfinished)
}
