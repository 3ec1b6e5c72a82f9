package faults_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/streams"
)

// An alarm is raised and cleared by setting one of the broker's limits.
type alarm struct {
	resource, command, raised, cleared string
	blocks                             map[protocol]bool
}

func TestMemoryAlarm(t *testing.T) {
	alarm{"memory", "set_vm_memory_high_watermark", "0", "0.6", map[protocol]bool{amqp: true}}.run(t)
}

func TestDiskAlarm(t *testing.T) {
	alarm{"disk", "set_disk_free_limit", "1000000GB", "50MB", map[protocol]bool{amqp: true, native: true}}.run(t)
}

func (a alarm) run(t *testing.T) {
	var prepared, pressed sync.WaitGroup
	raised, cleared := make(chan struct{}), make(chan struct{})
	group := subtests{t: t}
	defer group.wait()
	for _, p := range protocols {
		prepared.Add(1)
		pressed.Add(1)
		ready, checked := sync.OnceFunc(prepared.Done), sync.OnceFunc(pressed.Done)
		group.all.Go(func() {
			defer checked()
			defer ready()
			t.Run(string(p), func(t *testing.T) {
				scene, members := newAlarmScenario(t, p), newAlarmGroup(t, p)
				starts, login := newAlarmStarts(t, p), newAlarmLogin(t, p)
				ready()
				<-raised
				members.grow(t)
				login.begin(t)
				starts.checkDuring(t)
				scene.checkDuring(t, a.blocks[p])
				login.checkDuring(t, a.blocks[p])
				checked()
				<-cleared
				scene.checkAfter(t)
				members.checkAfter(t)
				starts.checkAfter(t)
				login.checkAfter(t)
			})
		})
	}
	defer close(cleared)
	defer ctl(t, a.command, a.cleared)
	func() {
		defer close(raised)
		prepared.Wait()
		ctl(t, a.command, a.raised)
		await(t, "the alarm", func() bool { return strings.Contains(ctl(t, "eval", "rabbit_alarm:get_alarms()."), a.resource) })
	}()
	pressed.Wait()
}

const (
	alarmBacklog = 2000
	alarmBytes   = 10_000
	alarmTotal   = 1000
)

// An alarmScenario has one client that must ride an alarm out, and one that is
// closed during it.
type alarmScenario struct {
	proxiedClient   *proxiedClient
	written, read   stream
	producer        *streams.Producer
	follower        *follower
	named           *streams.Reader
	sent            uint64
	closedMeanwhile *callFixture
}

func newAlarmScenario(t *testing.T, p protocol) *alarmScenario {
	s := &alarmScenario{proxiedClient: newProxiedClient(t, p), written: newStream(t), read: newStream(t), closedMeanwhile: newCallFixture(t, p)}
	s.read.fill(t, 1, alarmBacklog)
	client := s.proxiedClient.Client
	s.producer = s.written.producer(t, client, streams.ProducerConfig{})
	s.follower = follow(t, s.written.reader(t, client, streams.ReaderConfig{From: streams.First()}))
	// With so little sent ahead, it depends on the broker taking its credit.
	s.named = s.read.reader(t, client, streams.ReaderConfig{Name: "reader", From: streams.First(), Prefetch: 1, CommitInterval: 10 * time.Millisecond})
	return s
}

// send stops at the first message that has to wait for longer than limit.
func (s *alarmScenario) send(t *testing.T, limit time.Duration) error {
	for ; s.sent < alarmTotal; s.sent++ {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		err := s.producer.Send(ctx, numbered(s.sent+1, alarmBytes))
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *alarmScenario) checkDuring(t *testing.T, blocks bool) {
	if blocks {
		require.ErrorIs(t, s.send(t, time.Second), context.DeadlineExceeded)
		require.ErrorIs(t, s.producer.Flush(limited(t, callLimit)), context.DeadlineExceeded)
	} else {
		require.NoError(t, s.send(t, patience))
		require.NoError(t, s.producer.Flush(limited(t, patience)))
	}

	// Readers share the blocked producer's client: one is new, and one cannot save.
	for _, reader := range []*streams.Reader{s.named, s.read.reader(t, s.proxiedClient.Client, streams.ReaderConfig{From: streams.First()})} {
		f := follow(t, reader)
		f.awaitNumber(t, alarmBacklog)
		assert.Equal(t, exactly(alarmBacklog), f.tally())
	}

	if blocks {
		for _, text := range []string{"waiting for the broker to confirm messages", `reading="goes on"`} {
			await(t, text, func() bool { return strings.Contains(s.proxiedClient.log.String(), text) })
		}
	}

	s.closedMeanwhile.checkCalls(t, func(t *testing.T, _ string, err error) {
		assert.True(t, err == nil || errors.Is(err, context.DeadlineExceeded), "an alarm only delays, but: %v", err)
	})
	if producerErr, _, _ := s.closedMeanwhile.checkCloses(t); blocks {
		assert.ErrorAs(t, producerErr, new(*streams.ProducerError))
	}
}

func (s *alarmScenario) checkAfter(t *testing.T) {
	ctx := limited(t, patience)
	require.NoError(t, s.send(t, patience))
	require.NoError(t, s.producer.Flush(ctx))
	s.follower.awaitNumber(t, alarmTotal)
	assert.Equal(t, exactly(alarmTotal), s.written.stored(t))
	assert.Equal(t, exactly(alarmTotal), s.follower.tally())
	assert.Zero(t, s.proxiedClient.reconnects.Load(), "an alarm is not a broken link")

	require.NoError(t, s.named.Close())
	places, err := s.proxiedClient.Checkpoints(ctx, streams.ReaderRef{Stream: s.read.name, Name: "reader"})
	require.NoError(t, err)
	assert.Zero(t, places[0].Lag)
}
