package transporttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/runnel/runnel/streams"
)

type controlTests struct{}

func (controlTests) PauseHoldsTheNextMessage(f *fixture) {
	for concurrency := range 2 {
		stream, config := f.bundled(5, 5), named()
		config.Concurrency = concurrency
		reader := f.reader(stream, config)
		run := f.follow(reader, func(_ context.Context, m *streams.Message) error {
			if string(m.Body) == "2" {
				reader.Pause()
			}
			return nil
		})
		run.await(3)
		f.publish(stream, text("10"))
		time.Sleep(quietTime)
		f.Equal(numbers(0, 3), run.bodies())
		f.True(reader.Stats(f.ctx).Paused)

		reader.Resume()
		f.Equal(numbers(0, 11), run.await(11))
		reader.Pause()
		run.stop()
		f.Empty(f.resume(stream))
	}
}

func (controlTests) APausedMemberKeepsItsPartition(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	g := &group{f: f, stream: f.stream(text("0"))}
	first := g.join("first")
	first.await(1)
	first.Pause()
	second := g.join("second")
	f.publish(g.stream, text("1"))
	time.Sleep(quietTime)
	f.Equal([]change{{"first", g.stream, true}}, g.changes.list())
	f.ErrorIs(second.Seek(f.ctx, streams.First()), streams.ErrInvalidConfig)
	first.stop()
	f.Equal([]string{"1"}, second.await(1))
}

func (controlTests) SeekMovesARunningReader(f *fixture) {
	for _, config := range []streams.ReaderConfig{following(), named(), concurrently(named())} {
		config.Concurrency = min(config.Concurrency, 1)
		stream := f.bundled(5, 5)
		run := f.follow(f.reader(stream, config))
		run.await(10)
		f.NoError(run.Seek(f.ctx, streams.Tail(7)))
		f.NoError(run.WaitCaughtUp(f.ctx))
		f.Equal(append(numbers(0, 10), numbers(3, 10)...), run.bodies())

		run.Pause()
		f.publish(stream, text("passed"))
		f.NoError(run.Seek(f.ctx, streams.Next()))
		run.Resume()
		f.publish(stream, text("last"))
		f.Equal([]string{"last"}, run.await(18)[17:])
	}
}

func (controlTests) SeekFromTheLoop(f *fixture) {
	reader := f.reader(f.stream(numbered(0, 6)...), whole(named()))
	jumps := map[string]streams.Position{"1": streams.Offset(4), "5": streams.Offset(2)}
	var got []string
	for m, err := range reader.Messages(f.ctx) {
		f.NoError(err)
		got = append(got, string(m.Body))
		if to, jump := jumps[string(m.Body)]; jump {
			delete(jumps, string(m.Body))
			f.NoError(reader.Seek(f.ctx, to))
			f.NoError(reader.Commit(f.ctx, m), "and it does not undo the seek")
		}
	}
	f.Equal([]string{"0", "1", "4", "5", "2", "3", "4", "5"}, got)
}

func (controlTests) SeekIsSavedAtOnce(f *fixture) {
	stream, gate := f.stream(numbered(0, 6)...), f.gateAt(bodyIs("4"))
	run := f.follow(f.reader(stream, named()), gate.hold)
	f.await(gate.reached, "the handler runs")
	f.NoError(run.Seek(f.ctx, streams.Offset(1)))
	f.eventually("the checkpoint shows", func() bool { return f.checkpoint(stream).Next == 1 })
	f.closeBehindGate(run, gate)
	f.Equal(numbers(1, 6), f.resume(stream))
	f.ErrorIs(run.Seek(f.ctx, streams.First()), streams.ErrClosed)
}

func (controlTests) SeekReachesAPartitionThatHasEnded(f *fixture) {
	name, partitions := f.superStream(2)
	f.publish(partitions[0], text("a"))
	f.publish(partitions[1], text("b"))
	gate := f.gateAt(bodyIs("b"))
	run := f.follow(f.reader(name, whole(streams.ReaderConfig{})), gate.hold)
	run.await(1)
	f.await(gate.reached, "the handler runs")
	f.ErrorIs(run.Seek(f.ctx, streams.Offset(0)), streams.ErrInvalidConfig)
	f.NoError(run.Seek(f.ctx, streams.First()))
	gate.open()
	f.NoError(run.result())
	f.Equal([]string{"a", "a", "b", "b"}, slices.Sorted(slices.Values(run.bodies())))
}

func (controlTests) EveryCallerReadsItsOwnWrite(f *fixture) {
	name, _ := f.superStream(3)
	run, producer := f.follow(f.reader(name, following())), f.producer(name, streams.ProducerConfig{})
	f.publish(name, numbered(100, 103)...) // over AMQP, an empty partition takes a quiet period
	var callers []func() error
	for _, m := range keyed(0, 32) {
		callers = append(callers, f.start(func() error {
			err := errors.Join(producer.Publish(f.ctx, m), run.WaitCaughtUp(f.ctx))
			if err == nil && !slices.Contains(run.bodies(), string(m.Body)) {
				err = fmt.Errorf("message %s is not handled", m.Body)
			}
			return err
		}))
	}
	for _, result := range callers {
		f.NoError(result())
	}
}
