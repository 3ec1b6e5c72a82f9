package transporttest

import (
	"context"

	"github.com/runnel/runnel/streams"
)

type progressTests struct{}

func (progressTests) CaughtUpWhenEmpty(f *fixture) {
	stream := f.stream()
	reader := f.reader(stream, streams.ReaderConfig{From: streams.Offset(0)})
	f.NoError(reader.WaitCaughtUp(f.ctx))
	f.makeGap(stream)
	f.NoError(reader.WaitCaughtUp(f.ctx))
}

func (progressTests) CaughtUpWhenIdle(f *fixture) {
	stream := f.stream(numbered(0, 100)...)
	f.NoError(f.reader(stream, streams.ReaderConfig{}).WaitCaughtUp(f.ctx), "a Next reader has nothing left")
	run := f.follow(f.reader(stream, following()))
	for range 2 {
		f.NoError(run.WaitCaughtUp(f.ctx))
		f.Equal(numbers(0, 100), run.bodies())
	}
}

func (progressTests) CaughtUpBeforeTrackingEntries(f *fixture) {
	stream := f.stream(numbered(0, 5)...)
	f.makeGap(stream)
	f.makeGap(stream)
	run := f.follow(f.reader(stream, following()))
	f.NoError(run.WaitCaughtUp(f.ctx))
	f.Equal(numbers(0, 5), run.bodies())
	f.Zero(run.Stats(f.ctx).Lag)
}

func (progressTests) CaughtUpAtUntil(f *fixture) {
	run := f.follow(f.reader(f.stream(numbered(0, 9)...), streams.ReaderConfig{From: streams.First(), Until: streams.Offset(2)}))
	f.NoError(run.WaitCaughtUp(f.ctx))
	f.Equal(numbers(0, 3), run.bodies())
}

func (progressTests) CaughtUpUnderConstantWrites(f *fixture) {
	stream := f.stream(numbered(0, 100)...)
	defer f.keepWriting(stream, 100, quietTime/100)()
	run := f.follow(f.reader(stream, following()))
	f.NoError(run.WaitCaughtUp(f.ctx))
	f.GreaterOrEqual(len(run.bodies()), 100)
}

func (progressTests) Stats(f *fixture) {
	stream, gate := f.stream(numbered(0, 10)...), f.gateAt(bodyIs("4"))
	reader := f.reader(stream, named())
	f.False(reader.Stats(f.ctx).Running)

	run := f.follow(reader, gate.hold)
	f.await(gate.reached, "four messages are handled")
	f.ErrorIs(run.WaitCaughtUp(f.briefly()), context.DeadlineExceeded)
	f.eventually("the lag is known", func() bool { return reader.Stats(f.ctx).Lag == 6 })
	stats := reader.Stats(f.ctx)
	f.True(1 <= stats.InFlight && stats.InFlight <= 6, "%d in flight", stats.InFlight)
	f.EqualValues(4, stats.Partitions[0].Position)

	gate.open()
	f.NoError(run.WaitCaughtUp(f.ctx))
	f.Equal(streams.ReaderStats{
		Stream: stream, Name: readerName, Running: true,
		Partitions: []streams.PartitionStats{{Stream: stream, Active: true, Position: 10}},
	}, reader.Stats(f.ctx))
	run.stop()
	f.False(reader.Stats(f.ctx).Running)
}
