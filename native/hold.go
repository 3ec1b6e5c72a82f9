package native

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

const (
	// The values of a hold's flag, which are too high for retention to erase.
	holdFree  = 1 << 62
	holdTaken = holdFree + 1

	holdRetry = 500 * time.Millisecond
)

// hold keeps a partition's next member waiting, when the last is still at work and
// the broker will wait no longer for it to step down.
//
// It is a second election, on the member's connection, which the broker never asks
// anyone to give up. So that an ordinary hand-over needs none, a flag says whether it
// may be taken. That is a tracked offset in the witness, which only the winner writes.
type hold struct {
	member *member
	name   string           // of the election and the flag
	taken  transport.Member // only the member's serve uses it
}

func newHold(m *member) hold {
	return hold{member: m, name: sidename.For("reader-lock", m.config.Stream, m.config.Group)}
}

// take does nothing where members never step down for one another.
func (h *hold) take(ctx context.Context) error {
	m := h.member
	if h.taken != nil || !m.keepsMarkers() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	lock, err := h.win(ctx)
	if err != nil {
		return err
	}
	if err := h.flag(ctx, holdTaken); err != nil {
		lock.Close()
		return err
	}
	h.taken = lock
	m.lease.Conn.endpoint.Options.Logger.Warn("runnel: a slow handler delays the hand-over, and the next member waits for it",
		"stream", m.config.Stream, "reader", m.config.Group)
	return nil
}

// release lets the next member start.
func (h *hold) release(ctx context.Context) {
	if h.taken != nil {
		_ = h.flag(ctx, holdFree) // or else the next member does
		h.drop()
	}
}

// drop is release for a member whose link has ended.
func (h *hold) drop() {
	if h.taken != nil {
		h.taken.Close()
		h.taken = nil
	}
}

// await returns once nobody has the hold, or the term has ended.
func (h *hold) await(ctx context.Context, term <-chan struct{}) error {
	m := h.member
	if !m.keepsMarkers() {
		return nil
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer wake.Go(waiting, func(ctx context.Context) {
		_ = wake.Await(ctx, term) // either end stops the wait
		cancel()
	})()
	err := h.pass(waiting)
	if ctx.Err() == nil && waiting.Err() != nil {
		return nil
	}
	return err
}

func (h *hold) pass(ctx context.Context) error {
	m := h.member
	soon, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	flag, _, err := m.transport.QueryOffset(soon, m.config.Witness, h.name)
	if err == nil && flag != holdTaken || errors.Is(err, transport.ErrStreamNotFound) {
		return nil
	}
	lock, err := h.win(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if flag == holdTaken {
		_ = h.flag(ctx, holdFree) // a flag that stays costs only an election
	}
	return nil
}

func (h *hold) win(ctx context.Context) (transport.Member, error) {
	m := h.member
	lock, err := m.transport.join(ctx, lease{Conn: m.lease.Conn, Release: func() {}},
		transport.MemberConfig{Stream: m.config.Stream, Group: h.name})
	if err != nil {
		return nil, err
	}
	if _, err := lock.Await(ctx); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func (h *hold) flag(ctx context.Context, value uint64) error {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	return h.member.transport.StoreOffset(ctx, h.member.config.Witness, h.name, value)
}
