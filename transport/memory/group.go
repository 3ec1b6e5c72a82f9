package memory

import (
	"context"
	"slices"

	"github.com/runnel/runnel/transport"
)

// Join implements [transport.Elector]. The longest-standing member is active on
// a plain stream. On a partition it is the member whose place in the order of
// joining is the partition's index modulo the number of members.
func (t *Transport) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	l, err := t.openLink(ctx, config.Stream)
	if err != nil {
		return nil, err
	}
	g := l.stream.groups[config.Group]
	if g == nil {
		g = &group{name: config.Group, partition: max(slices.Index(partitionsOf(t.broker.superStreams[config.SuperStream]), config.Stream), 0)}
		l.stream.groups[config.Group] = g
	}
	m := &member{link: l, group: g}
	g.members = append(g.members, m)
	g.rebalance()
	l.stream.wake()
	return m, nil
}

// ActivePlace implements [transport.Spreader].
func (t *Transport) ActivePlace(partition, members int) int { return partition % members }

type group struct {
	name      string
	partition int
	members   []*member // in order of joining
	// active was told by Await that it may read, and has not handed over.
	active *member
	// revoked is the active member's channel, until it is closed.
	revoked chan struct{}
}

func (g *group) chosen() *member { return g.members[g.partition%len(g.members)] }

func (g *group) rebalance() {
	if g.active != nil && g.active != g.chosen() {
		g.revoke()
	}
}

func (g *group) revoke() {
	if g.revoked != nil {
		close(g.revoked)
		g.revoked = nil
	}
}

type member struct {
	link
	group *group
}

func (m *member) Await(ctx context.Context) (revoked <-chan struct{}, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handOver()
	g := m.group
	if err := m.waitUntil(ctx, func() bool { return g.active == nil && g.chosen() == m }); err != nil {
		return nil, err
	}
	g.active, g.revoked = m, make(chan struct{})
	return g.revoked, nil
}

func (m *member) handOver() {
	if m.group.active == m {
		m.group.revoke()
		m.group.active = nil
		m.stream.wake()
	}
}

func (m *member) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.broken()
}

func (m *member) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.leave()
	return nil
}

// leave does nothing the second time, when the group's name may be another's.
func (m *member) leave() {
	g := m.group
	i := slices.Index(g.members, m)
	if i < 0 {
		return
	}
	m.handOver()
	g.members = slices.Delete(g.members, i, i+1)
	if len(g.members) == 0 {
		delete(m.stream.groups, g.name)
	}
	g.rebalance()
	m.stream.wake()
}
