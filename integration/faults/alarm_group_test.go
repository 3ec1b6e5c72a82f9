package faults_test

import (
	"crypto/rand"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// An alarmGroup is a group whose second member starts to run during an alarm.
type alarmGroup struct {
	stream
	members [2]*streams.Reader
	shares  [2]atomic.Int64
	handled audit
}

func newAlarmGroup(t *testing.T, p protocol) *alarmGroup {
	g := &alarmGroup{stream: stream{name: "faults-" + rand.Text(), direct: dial(t, native.url())}}
	require.NoError(t, g.direct.Declare(limited(t, patience), g.name, streams.StreamConfig{Partitions: 2}))
	for i := range g.members {
		g.members[i] = g.reader(t, dial(t, p.url()), streams.ReaderConfig{
			Name: "group", SingleActive: true, From: streams.First(),
			OnActive: func(_ string, active bool) { g.shares[i].Add(map[bool]int64{true: 1, false: -1}[active]) },
		})
	}
	followInto(t, g.members[0], &g.handled)
	await(t, "the first member to have both partitions", func() bool { return g.shares[0].Load() == 2 })
	g.fill(t, 1, alarmTotal)
	return g
}

func (g *alarmGroup) grow(t *testing.T) { followInto(t, g.members[1], &g.handled) }

func (g *alarmGroup) checkAfter(t *testing.T) {
	await(t, "even shares", func() bool { return g.shares[0].Load() == 1 && g.shares[1].Load() == 1 })
	g.fill(t, alarmTotal+1, 2*alarmTotal)
	await(t, "every message", func() bool { return g.handled.tally().Distinct == 2*alarmTotal })
	assert.Zero(t, g.handled.tally().Duplicated)
}
