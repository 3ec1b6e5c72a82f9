package retention_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

func TestModel(t *testing.T) { modelTrial(t, 1, 6) }

func modelTrial(t *testing.T, firstSeed, lastSeed uint64) {
	t.Parallel()
	for seed := firstSeed; seed <= lastSeed; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := newModel(newScene(t), seed)
			for range 8 {
				m.step()
			}
		})
	}
}

// model drives a reader on each protocol through one history of one stream, and
// knows what both must deliver and report.
type model struct {
	*scene
	random  *rand.Rand
	config  streams.ReaderConfig
	readers []*modelReader
	count   int
	// due is what the readers must have been given since the last check.
	due []string
}

type modelReader struct {
	*run
	store   offsets.Memory
	checked int // of the run's deliveries
}

func newModel(s *scene, seed uint64) *model {
	m := &model{scene: s, random: rand.New(rand.NewPCG(seed, 0))}
	var history []string // holds only matches
	if m.random.IntN(2) == 0 {
		for range 5 {
			history = append(history, m.publishSmall(rare))
		}
		if m.random.IntN(2) == 0 {
			s.track()
		}
	}
	start := []struct {
		from  streams.Position
		count int
	}{
		{streams.Next(), 0}, {streams.Last(), 1}, {streams.Tail(3), 3}, {streams.First(), 5}, {streams.At(time.Now().Add(-time.Hour)), 5},
	}[m.random.IntN(5)]
	m.due = history[max(len(history)-start.count, 0):]
	m.config = named(start.from)
	if m.random.IntN(2) == 0 {
		m.config.Filters = []string{rare}
	}
	s.Logf("from %v after %d messages, with filters %v", start.from, len(history), m.config.Filters)
	for _, backend := range bothProtocols {
		r := &modelReader{run: &run{user: s.user(backend)}}
		m.readers = append(m.readers, r)
		m.open(r, false)
	}
	if len(m.due) > 0 {
		m.check()
	}
	return m
}

func (m *model) filtered() bool { return m.config.Filters != nil }

func (m *model) open(r *modelReader, skipExpired bool) {
	config := m.config
	config.Store, config.SkipExpired = &r.store, skipExpired
	r.run, r.checked = r.start(config), 0
}

func (m *model) each(do func(*modelReader)) {
	for _, r := range m.readers {
		do(r)
	}
}

func (m *model) publishSmall(filter string) string {
	m.count++
	id := strconv.Itoa(m.count)
	m.publish(id, filter, 10)
	if filter == rare || !m.filtered() {
		m.due = append(m.due, id)
	}
	return id
}

func (m *model) publishBundle() {
	messages := make([]streams.Message, 3)
	for i := range messages {
		m.count++
		messages[i] = streams.Message{ID: strconv.Itoa(m.count), Filter: rare}
		m.due = append(m.due, messages[i].ID)
	}
	require.NoError(m, m.producer.Publish(m.ctx, messages...))
}

// trickle writes too little for retention to act.
func (m *model) trickle() {
	for range m.random.IntN(4) {
		switch kind := m.random.IntN(3); {
		case kind == 0 && m.count > 0: // AMQP cannot place a tracking entry that comes first
			m.track()
		case kind == 1:
			m.publishSmall(common)
		case m.count%2 == 0:
			m.publishBundle()
		default:
			m.publishSmall(rare)
		}
	}
}

// check requires that the readers go on, with nothing missing or repeated.
func (m *model) check() {
	m.Helper()
	last := m.publishSmall(rare)
	m.each(func(r *modelReader) {
		require.NoError(m, r.reach(last), r.backend)
		got := r.delivered()
		require.Equal(m, m.due, got[r.checked:], r.backend)
		r.checked = len(got)
	})
	m.due = nil
}

func (m *model) step() {
	absence, bursts := []string{"none", "blocked", "cut", "restart"}[m.random.IntN(4)], m.random.IntN(2) == 0
	m.Logf("absence: %s, burst: %t", absence, bursts)
	m.each(func(r *modelReader) { r.warnings.Store(0) })
	back := m.leave(absence)
	m.trickle()
	connected := absence == "none" || absence == "blocked"
	switch {
	case bursts && !connected:
		m.burst()
		back()
		m.checkLoss()
	case bursts && m.filtered() && (absence == "none" || len(m.due) == 1):
		if absence == "none" && len(m.due) > 0 {
			m.check()
		}
		m.burst()
		back()
		if m.random.IntN(2) == 0 {
			m.each(func(r *modelReader) { require.Len(m, r.delivered()[r.checked:], len(m.due), r.backend) })
			m.due = nil
			m.leave("restart")()
		}
		m.check()
		if absence == "blocked" { // or else the checks of a quiet link may stay ahead of retention
			m.each(func(r *modelReader) { require.Positive(m, r.warnings.Load(), r.backend) })
		}
	case bursts && absence == "none":
		m.due = append(m.due, m.burst(func(id string) {
			m.each(func(r *modelReader) { require.NoError(m, r.reach(id), r.backend) })
		})...)
		m.check()
	default: // whether a blocked reader has credit for a burst depends on the protocol
		back()
		m.check()
		m.each(func(r *modelReader) { require.Zero(m, r.warnings.Load(), r.backend) })
	}
}

// leave keeps the readers from the stream in some way, until the result is called.
func (m *model) leave(absence string) (back func()) {
	switch absence {
	case "blocked":
		m.check() // so that the next match is not a link's first, which takes all its credit
		var unblocks []func()
		m.each(func(r *modelReader) {
			r.gate.Lock()
			unblocks = append(unblocks, sync.OnceFunc(r.gate.Unlock))
		})
		back = func() {
			for _, unblock := range unblocks {
				unblock()
			}
		}
		m.Cleanup(back)
		id := m.publishSmall(rare)
		m.each(func(r *modelReader) { require.NoError(m, r.reach(id), r.backend) })
		return back
	case "cut":
		m.each(func(r *modelReader) { r.disconnect() })
		return func() { m.each(func(r *modelReader) { r.proxy.Resume() }) }
	case "restart":
		m.each(func(r *modelReader) {
			r.stop()
			require.NoError(m, r.err, r.backend)
		})
		return func() { m.each(func(r *modelReader) { m.open(r, false) }) }
	}
	return func() {}
}

// checkLoss requires ErrExpired and nothing else, and then moves the readers on.
func (m *model) checkLoss() {
	m.Helper()
	last := m.publishSmall(rare)
	m.each(func(r *modelReader) {
		require.ErrorIs(m, r.reach(last), streams.ErrExpired, r.backend)
		require.Empty(m, r.delivered()[r.checked:], r.backend)
		r.stop()
		m.open(r, true)
		require.NoError(m, r.reach(last), r.backend)
		require.Positive(m, r.warnings.Load(), r.backend)
		r.stop()
		m.open(r, false)
	})
	m.due = nil
}
