package transporttest

import (
	"context"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

type checkpointTests struct{}

const readerName = "reader"

// named saves only at Close, so that each test shows what else saves.
func named() streams.ReaderConfig {
	return streams.ReaderConfig{From: streams.First(), Name: readerName, CommitInterval: time.Hour}
}

func refTo(stream string) streams.ReaderRef {
	return streams.ReaderRef{Stream: stream, Name: readerName}
}

// resume reads what is left for the named reader.
func (f *fixture) resume(stream string) []string {
	f.t.Helper()
	return bodies(f.read(stream, whole(named())))
}

func (f *fixture) place(stream string) streams.Place {
	f.t.Helper()
	places, err := f.client.Checkpoints(f.ctx, refTo(stream))
	f.NoError(err)
	f.Len(places, 1)
	return places[0]
}

func (f *fixture) checkpoint(stream string) offsets.Checkpoint {
	f.t.Helper()
	checkpoint := f.place(stream).Checkpoint
	f.NotNil(checkpoint)
	return *checkpoint
}

// stopAt leaves the named reader's checkpoint before its nth message from here.
func (f *fixture) stopAt(stream string, config streams.ReaderConfig, n int) {
	f.t.Helper()
	reader := f.reader(stream, config)
	f.take(reader, n)
	f.NoError(reader.Close())
}

func (checkpointTests) Resume(f *fixture) {
	stream := f.stream(numbered(0, 10)...)
	f.Equal(streams.Place{Extent: streams.Extent{Stream: stream, Next: 10}, Lag: 10}, f.place(stream))
	f.stopAt(stream, named(), 5)
	f.EqualValues(6, f.place(stream).Lag)

	restarted := f.another()
	config := named()
	config.From, config.Until = streams.Next(), streams.End()
	f.Equal(numbers(4, 10), bodies(restarted.read(stream, config)), "From applies only without a checkpoint")
	f.Empty(f.resume(stream))
	f.publish(stream, numbered(10, 12)...)
	f.Equal(numbers(10, 12), f.resume(stream))
	f.Equal(numbers(0, 12), bodies(f.read(stream, whole(streams.ReaderConfig{Name: "other"}))))
}

func (checkpointTests) PinnedStartIsSaved(f *fixture) {
	for _, old := range []int{0, 5} {
		stream := f.stream(numbered(0, old)...)
		// With ManualCommit, Close leaves the store as a crash would.
		f.NoError(f.reader(stream, streams.ReaderConfig{Name: readerName, ManualCommit: true}).Close())
		f.publish(stream, numbered(old, 8)...)
		f.Equal(numbers(old, 8), bodies(f.read(stream, streams.ReaderConfig{Name: readerName, Until: streams.End()})))
	}
}

func (checkpointTests) ByCount(f *fixture) {
	stream, gate := f.stream(numbered(0, 30)...), f.gateAt(bodyIs("25"))
	config := named()
	config.CommitEvery = 10
	f.follow(f.reader(stream, config), gate.hold)
	f.await(gate.reached, "25 messages are handled")
	f.EqualValues(20, f.checkpoint(stream).Next)
	gate.open()
}

func (checkpointTests) ByTimeUnderSteadyTraffic(f *fixture) {
	stream := f.stream(text("0"))
	config := named()
	config.CommitInterval = 300 * time.Millisecond
	f.follow(f.reader(stream, config))
	defer f.keepWriting(stream, 1, config.CommitInterval/10)()
	for range 2 {
		before := f.checkpoint(stream).Next
		f.eventually("the checkpoint moves", func() bool { return f.checkpoint(stream).Next > before })
	}
}

func (checkpointTests) ByTimeNeverPassesTheHandler(f *fixture) {
	stream, gate := f.stream(numbered(0, 10)...), f.gateAt(bodyIs("6"))
	config := named()
	config.CommitInterval = 10 * time.Millisecond
	f.follow(f.reader(stream, config), gate.hold)
	f.eventually("the checkpoint moves", func() bool { return f.checkpoint(stream).Next >= 6 })
	time.Sleep(quietTime)
	f.EqualValues(6, f.checkpoint(stream).Next)
	gate.open()
}

func (checkpointTests) ByHand(f *fixture) {
	stream := f.stream(numbered(0, 10)...)
	config := whole(named())
	config.ManualCommit, config.CommitEvery, config.CommitInterval = true, 1, time.Millisecond
	reader := f.reader(stream, config)
	got, err := f.collect(reader)
	f.NoError(err)
	f.Zero(f.checkpoint(stream).Next)
	f.NoError(reader.Commit(f.ctx, got[3]))
	f.NoError(reader.Commit(f.ctx, got[1]), "an earlier message changes nothing")
	f.ErrorIs(reader.Commit(f.ctx, &streams.Message{Stream: stream, Offset: 99}), streams.ErrInvalidConfig)
	f.NoError(reader.Close())
	f.ErrorIs(reader.Commit(f.ctx, got[9]), streams.ErrClosed)
	f.Equal(numbers(4, 10), f.resume(stream))
}

func (checkpointTests) CommitHandlesTheMessageBeforeABreak(f *fixture) {
	reader := f.reader(f.stream(numbered(0, 6)...), whole(named()))
	f.NoError(reader.Commit(f.ctx, f.take(reader, 3)[2]))
	f.Equal(numbers(3, 6), bodies(f.drain(reader)))
}

func (checkpointTests) SetAndDelete(f *fixture) {
	stream := f.stream(numbered(0, 10)...)
	f.Equal(numbers(0, 10), f.resume(stream))
	for to, first := range map[streams.Position]int{streams.Offset(4): 4, streams.First(): 0, streams.Tail(2): 8} {
		f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), to))
		f.Equal(numbers(first, 10), f.resume(stream), "from %v", to)
	}
	f.NoError(f.client.DeleteCheckpoint(f.ctx, refTo(stream)))
	f.Nil(f.place(stream).Checkpoint)
	f.Equal(numbers(0, 10), f.resume(stream))

	f.publish(stream, text("skipped"))
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.Next()))
	f.Empty(f.resume(stream))
}

func (checkpointTests) SecondInstanceFencesTheFirst(f *fixture) {
	stream := f.stream(numbered(0, 10)...)
	config := named()
	config.Store, config.CommitEvery = &offsets.Memory{}, 3
	old := f.reader(stream, config)
	f.Equal(numbers(0, 10), bodies(f.read(stream, whole(config))))
	f.ErrorIs(old.Run(f.ctx, func(context.Context, *streams.Message) error { return nil }), streams.ErrFenced)
	f.Empty(f.read(stream, whole(config)))
}

func (checkpointTests) ServerSideStore(f *fixture) {
	if !f.supports(OffsetTracking) {
		return
	}
	server, err := offsets.NewServer(f.transport)
	f.NoError(err)
	stream, config := f.stream(numbered(0, 10)...), named()
	config.Store = server
	f.stopAt(stream, config, 3)
	f.stopAt(stream, config, 3)

	f.stopAt(stream, named(), 3) // the default store takes over, and mirrors at Close
	f.Equal(numbers(6, 10), bodies(f.read(stream, whole(config))))
}
