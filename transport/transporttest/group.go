package transporttest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

type groupTests struct{}

// group watches the members of one single active group.
type group struct {
	f       *fixture
	stream  string
	changes record[change]
	handled record[*streams.Message]
}

type change struct {
	member, stream string
	active         bool
}

// join runs a member on a client of its own.
func (g *group) join(member string, steps ...handler) *follower {
	g.f.t.Helper()
	return g.run(g.open(g.f.another(), member), steps...)
}

// open returns a member that is not yet running.
func (g *group) open(f *fixture, member string, partitions ...string) *streams.Reader {
	g.f.t.Helper()
	config := named()
	config.SingleActive, config.Partitions = true, partitions
	config.OnActive = func(stream string, active bool) { g.changes.add(change{member, stream, active}) }
	return f.reader(g.stream, config)
}

func (g *group) run(member *streams.Reader, steps ...handler) *follower {
	return g.f.follow(member, append(steps, func(_ context.Context, m *streams.Message) error {
		g.handled.add(m)
		return nil
	})...)
}

// shares counts each member's partitions, and checks that none ever had two.
func (g *group) shares() (shares map[string]int, total int) {
	g.f.t.Helper()
	shares = map[string]int{}
	owners := map[string]string{}
	for _, c := range g.changes.list() {
		if c.active {
			g.f.Empty(owners[c.stream], "%s became active in %s", c.member, c.stream)
			owners[c.stream] = c.member
		} else {
			g.f.Equal(c.member, owners[c.stream])
			delete(owners, c.stream)
		}
	}
	for _, member := range owners {
		shares[member]++
	}
	return shares, len(owners)
}

func (g *group) awaitHandled(n int) []*streams.Message {
	g.f.t.Helper()
	g.f.eventually(fmt.Sprintf("the group has handled %d messages", n), func() bool { return len(g.handled.list()) >= n })
	return g.handled.list()
}

func (groupTests) OneMemberIsActive(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	stream := f.stream(numbered(0, 10)...)
	g := &group{f: f, stream: stream}
	first := g.join("first")
	first.await(10)
	second := g.join("second")
	f.publish(stream, numbered(10, 20)...)
	f.Equal(numbers(0, 20), first.await(20))
	time.Sleep(quietTime)
	f.Empty(second.bodies())
	f.Equal([]streams.PartitionStats{{Stream: stream}}, second.Stats(f.ctx).Partitions)
	f.ErrorIs(second.WaitCaughtUp(f.briefly()), context.DeadlineExceeded, "the group has saved nothing yet")

	first.stop()
	f.NoError(second.WaitCaughtUp(f.ctx))
	f.publish(stream, numbered(20, 30)...)
	f.Equal(numbers(20, 30), second.await(10))
	second.stop()
	f.Equal([]change{{"first", stream, true}, {"first", stream, false}, {"second", stream, true}, {"second", stream, false}}, g.changes.list())
}

func (groupTests) HandOverUnderLoadRepeatsNothing(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	g := &group{f: f, stream: f.stream(text("0"))}
	stop := f.keepWriting(g.stream, 1, 2*time.Millisecond)
	defer stop()
	active := g.join("0")
	for _, member := range numbers(1, 4) {
		active.await(5)
		standby := g.join(member)
		active.stop()
		active = standby
	}
	active.await(5)
	sent := stop()
	f.Equal(numbers(0, sent), bodies(g.awaitHandled(sent)))
	shares, _ := g.shares()
	f.Equal(map[string]int{"3": 1}, shares)
}

func (groupTests) FailedMemberYields(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	g, gate := &group{f: f, stream: f.stream(numbered(0, 10)...)}, f.gateAt(bodyIs("4"))
	failing := g.join("failing", gate.hold, failAt("4", errHandler))
	f.await(gate.reached, "the first member is active")
	standby := g.join("standby")
	gate.open()
	f.ErrorIs(failing.result(), errHandler)
	f.Equal(numbers(4, 10), standby.await(6))
}

func (groupTests) Partitions(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	name, partitions := f.superStream(4)
	g, sent := &group{f: f, stream: name}, 0
	settle := func(members int) {
		f.publish(name, keyed(sent, sent+100)...)
		sent += 100
		f.eventually("the partitions are shared out", func() bool {
			shares, total := g.shares()
			even := len(shares) == members && len(slices.Compact(slices.Collect(maps.Values(shares)))) == 1
			return total == len(partitions) && (even || f.lacks(Spreading))
		})
	}
	first := g.join("first")
	settle(1)
	g.join("second")
	settle(2)
	first.stop()
	settle(1)
	f.holdsKeyed(g.awaitHandled(sent), 0, sent)
}

func (groupTests) Election(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	stream := f.stream(text("a"))
	elector, elects := transport.Find[transport.Elector](f.transport)
	f.True(elects)
	join := func(group string) transport.Member {
		return openLink(f, elector.Join, transport.MemberConfig{Stream: stream, Group: group})
	}
	elected := func(member transport.Member) {
		revoked, err := member.Await(f.ctx)
		f.NoError(err)
		f.False(isClosed(revoked))
		f.NoError(member.Err())
	}
	first := join("group")
	elected(first)
	elected(join("another group"))
	second := join("group")
	_, err := second.Await(f.briefly())
	f.ErrorIs(err, context.DeadlineExceeded)
	f.NoError(first.Close())
	elected(second)
}
