package transporttest

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// spreads reports whether the backend is said to share partitions evenly.
func (f *fixture) spreads() bool { return f.supports(SingleActive) && !f.lacks(Spreading) }

// awaitShares keeps publishing until the members hold these numbers of partitions.
// It returns how many messages have been sent in all.
func (g *group) awaitShares(sent int, want map[string]int) int {
	g.f.t.Helper()
	producer := g.f.producer(g.stream, streams.ProducerConfig{})
	defer producer.Close()
	g.f.eventually("the shares are even", func() bool {
		g.f.NoError(producer.Publish(g.f.ctx, keyed(sent, sent+10)...))
		sent += 10
		shares, _ := g.shares()
		return maps.Equal(want, shares)
	})
	return sent
}

// ordered is a member whose first join of each partition waits for its turn.
type ordered struct {
	transport.Transport
	turns map[string]turn
}

type turn struct {
	begun <-chan struct{}
	end   func()
}

func (o ordered) Unwrap() transport.Transport { return o.Transport }

func (o ordered) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	turn := o.turns[config.Stream]
	defer turn.end()
	if err := wake.Await(ctx, turn.begun); err != nil {
		return nil, err
	}
	elector, _ := transport.Find[transport.Elector](o.Transport)
	return elector.Join(ctx, config)
}

// The members join in the worst order, which gives one of them every partition.
func (groupTests) MembersThatStartTogetherShareEvenly(f *fixture) {
	if !f.spreads() {
		return
	}
	name, partitions := f.superStream(6)
	g, names := &group{f: f, stream: name}, []string{"a", "b", "c"}
	turns := map[string]map[string]turn{"a": {}, "b": {}, "c": {}}
	for i, partition := range partitions {
		place := 0
		if spreader, ok := transport.Find[transport.Spreader](f.transport); ok {
			place = spreader.ActivePlace(i, len(names))
		}
		begun := make(chan struct{})
		close(begun)
		for _, member := range slices.Insert([]string{"b", "c"}, place, "a") {
			ended := make(chan struct{})
			turns[member][partition], begun = turn{begun, sync.OnceFunc(func() { close(ended) })}, ended
		}
	}
	members := map[string]*follower{}
	for _, member := range names {
		own := f.another()
		own.client = streams.New(ordered{own.transport, turns[member]}, streams.WithLogger(slog.New(slog.NewTextHandler(f.log, nil))))
		f.t.Cleanup(func() { own.client.Close() })
		members[member] = g.run(g.open(own, member))
	}
	sent := g.awaitShares(0, map[string]int{"a": 2, "b": 2, "c": 2})
	members["a"].stop()
	sent = g.awaitShares(sent, map[string]int{"b": 3, "c": 3})
	f.holdsKeyed(g.awaitHandled(sent), 0, sent)
}

func (groupTests) OnlyRunningMembersGetAShareOfWhatTheyRead(f *fixture) {
	if !f.spreads() {
		return
	}
	name, partitions := f.superStream(4)
	g := &group{f: f, stream: name}
	g.open(f.another(), "not running")
	g.join("all")
	sent := g.awaitShares(0, map[string]int{"all": 4})
	g.run(g.open(f.another(), "some", partitions[0], partitions[2]))
	sent = g.awaitShares(sent, map[string]int{"all": 2, "some": 2})
	f.holdsKeyed(g.awaitHandled(sent), 0, sent)
}
