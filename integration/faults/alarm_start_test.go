package faults_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

const (
	savedBeforeAlarm = 10
	storedForStarts  = 20
)

// alarmStarts are named readers that start during an alarm.
type alarmStarts struct {
	stream
	client  *streams.Client
	configs []streams.ReaderConfig
	readers []*follower
}

func newAlarmStarts(t *testing.T, p protocol) *alarmStarts {
	s := &alarmStarts{stream: newStream(t), client: dial(t, p.url())}
	s.fill(t, 1, storedForStarts)
	s.configs = []streams.ReaderConfig{{Name: "resumed"}, {Name: "new", From: streams.First()}, {Name: "counting", MaxCrashes: 2, Concurrency: 1}}
	if p == native { // over AMQP an election can take a write
		s.configs = append(s.configs, streams.ReaderConfig{Name: "member", SingleActive: true})
	}
	earlier := dial(t, p.url())
	for _, name := range []string{"resumed", "member", "counting"} {
		ref := streams.ReaderRef{Stream: s.name, Name: name}
		require.NoError(t, earlier.SetCheckpoint(limited(t, patience), ref, streams.Offset(savedBeforeAlarm)))
	}
	return s
}

func (s *alarmStarts) checkDuring(t *testing.T) {
	for _, config := range s.configs {
		f := follow(t, s.reader(t, s.client, config))
		f.awaitNumber(t, storedForStarts)
		want := storedForStarts - savedBeforeAlarm
		if config.Name == "new" {
			want = storedForStarts
		}
		assert.EqualValues(t, want, f.tally().Distinct, config.Name)
		s.readers = append(s.readers, f)
	}
}

func (s *alarmStarts) checkAfter(t *testing.T) {
	for i, f := range s.readers {
		require.NoError(t, f.Close())
		places, err := s.direct.Checkpoints(limited(t, patience), streams.ReaderRef{Stream: s.name, Name: s.configs[i].Name})
		require.NoError(t, err)
		assert.Zero(t, places[0].Lag, s.configs[i].Name)
	}
}
