//go:build chaos

package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/integration/testbroker"
	"github.com/runnel/runnel/streams"
)

// The times are only reported, since they follow the machine.
func TestChaosAGroupOnTwoHundredPartitions(t *testing.T) {
	node := testbroker.New(t, testbroker.Options{Private: true}).Nodes[0]
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			g := &wideGroup{t: t, url: p.url(node), stream: "wide-" + string(p)}
			require.NoError(t, dial(t, node.NativeURL()).Declare(within(t), g.stream, streams.StreamConfig{Partitions: widePartitions, MaxAge: time.Hour}))
			g.join(3, "three members start a new group")
			g.join(1, "a fourth joins")
			g.leave(1, "one leaves")
			g.leave(3, "all leave")
			g.join(3, "three start together again")
			g.leave(3, "all leave")
		})
	}
}

const widePartitions = 200

type wideGroup struct {
	t           *testing.T
	url, stream string
	members     []*member

	mu        sync.Mutex
	changedAt time.Time
}

func (g *wideGroup) join(n int, event string) {
	for range n {
		m := &member{}
		var err error
		m.reader, err = dial(g.t, g.url).NewReader(within(g.t), g.stream, streams.ReaderConfig{
			Name: "group", SingleActive: true, From: streams.First(),
			OnActive: func(_ string, active bool) {
				m.note(active)
				g.mu.Lock()
				defer g.mu.Unlock()
				g.changedAt = time.Now()
			},
		})
		require.NoError(g.t, err)
		g.members = append(g.members, m)
	}
	for _, m := range g.members[len(g.members)-n:] {
		var running sync.WaitGroup
		running.Go(func() {
			assert.NoError(g.t, m.reader.Run(context.Background(), func(context.Context, *streams.Message) error { return nil }))
		})
		g.t.Cleanup(func() {
			assert.NoError(g.t, m.reader.Close())
			running.Wait()
		})
	}
	g.awaitEven(event, time.Now())
}

func (g *wideGroup) leave(n int, event string) {
	began := time.Now()
	var leaving sync.WaitGroup
	for _, m := range g.members[:n] {
		leaving.Go(func() { assert.NoError(g.t, m.reader.Close()) })
	}
	leaving.Wait()
	if g.members = g.members[n:]; len(g.members) > 0 {
		g.awaitEven(event, began)
	}
}

func (g *wideGroup) awaitEven(event string, began time.Time) {
	const still = 6 * time.Second // outlasts a native member's wait for its successor
	await(g.t, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		shares, total := make([]int, len(g.members)), 0
		for i, m := range g.members {
			shares[i] = int(m.active.Load())
			total += shares[i]
		}
		if total != widePartitions || slices.Max(shares)-slices.Min(shares) > 1 || time.Since(g.changedAt) < still {
			return fmt.Errorf("%s: the members hold %v", event, shares)
		}
		g.t.Logf("%s: %v after %v", event, shares, g.changedAt.Sub(began).Round(100*time.Millisecond))
		return nil
	})
}
