package transporttest

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/streams"
)

type retentionTests struct{}

const shortSegment = 50_000

// shortStream returns a stream that keeps only a few segments.
func (f *fixture) shortStream() string {
	return f.declare(streams.StreamConfig{MaxBytes: 4 * shortSegment, SegmentBytes: shortSegment})
}

// overflow fills a short stream until retention has removed an offset.
func (f *fixture) overflow(stream string, offset uint64) {
	f.t.Helper()
	producer := f.producer(stream, streams.ProducerConfig{})
	f.eventually("retention acts", func() bool {
		for range 8 {
			f.NoError(producer.Publish(f.ctx, streams.Message{Body: noise(1, shortSegment)}))
		}
		return f.extent(stream).First > offset
	})
	f.NoError(producer.Close())
}

// overtaken returns a run whose handler was stuck while retention passed it. The
// stream ends in the message "end".
func (f *fixture) overtaken(skip bool, steps ...handler) *follower {
	stream, gate := f.shortStream(), f.gateAt(bodyIs("0"))
	f.publish(stream, text("0"))
	run := f.follow(f.reader(stream, streams.ReaderConfig{From: streams.First(), Prefetch: 1, SkipExpired: skip}), append(steps, gate.hold)...)
	f.await(gate.reached, "the handler is running")
	f.overflow(stream, 20)
	f.publish(stream, text("end"))
	gate.open()
	return run
}

func (retentionTests) OvertakesARunningReader(f *fixture) {
	run := f.overtaken(false, failAt("end", errHandler))
	f.ErrorIs(run.result(), streams.ErrExpired)
	for i, m := range run.handled.list() {
		f.EqualValues(i, m.Offset, "nothing after the loss may be delivered")
	}
}

func (retentionTests) SkipExpiredWhileRunning(f *fixture) {
	run := f.overtaken(true)
	f.NoError(run.WaitCaughtUp(f.ctx))
	got := run.handled.list()
	last := got[len(got)-1]
	f.Equal("end", string(last.Body))
	f.Less(len(got), int(last.Offset), "nothing was skipped")
}

func (retentionTests) OvertakesACheckpoint(f *fixture) {
	stream := f.shortStream()
	f.publish(stream, numbered(0, 5)...)
	f.stopAt(stream, named(), 3)
	f.overflow(stream, 10)
	f.EqualValues(2, f.checkpoint(stream).Next, "an idle reader's checkpoint outlives retention")

	f.failsWith(streams.ErrExpired, stream, named())
	f.failsWith(streams.ErrExpired, stream, streams.ReaderConfig{From: streams.Offset(2)})

	config := whole(named())
	config.SkipExpired = true
	got := f.read(stream, config)
	f.NotEmpty(got)
	f.Greater(got[0].Offset, uint64(10))
	f.Empty(f.resume(stream))
}

func (retentionTests) ASeekToARemovedOffsetMovesNothing(f *fixture) {
	stream := f.shortStream()
	f.overflow(stream, 10)
	run := f.follow(f.reader(stream, streams.ReaderConfig{Name: readerName}))
	before := f.checkpoint(stream)
	f.ErrorIs(run.Seek(f.ctx, streams.Offset(2)), streams.ErrExpired)
	f.Equal(before, f.checkpoint(stream))
	f.publish(stream, text("next"))
	f.Equal([]string{"next"}, run.await(1))
}

func (retentionTests) OvertakesAStartOnAnEmptyStream(f *fixture) {
	stream, config := f.shortStream(), streams.ReaderConfig{Name: named().Name}
	f.NoError(f.reader(stream, config).Close())
	f.overflow(stream, 10)
	f.failsWith(streams.ErrExpired, stream, config)
}

func (retentionTests) SparesAFilteredReaderThatKeptUp(f *fixture) {
	stream, config := f.shortStream(), only(named(), "red")
	run := f.follow(f.reader(stream, config))
	f.publish(stream, labelled(0, "red")...)
	run.await(1)
	f.overflow(stream, 10)
	f.publish(stream, labelled(1, "red")...)
	f.Equal(numbers(0, 2), run.await(2))

	f.overflow(stream, f.extent(stream).Next)
	run.stop()
	f.publish(stream, labelled(2, "red")...)
	f.Equal(numbers(2, 3), bodies(f.read(stream, whole(config))))
}

// failsWith checks that a reader fails, at opening or after, and delivers nothing.
func (f *fixture) failsWith(want error, stream string, config streams.ReaderConfig) {
	f.t.Helper()
	reader, err := f.openReader(stream, config)
	if err == nil {
		err = reader.Run(f.ctx, func(context.Context, *streams.Message) error { return errHandler })
		f.NoError(reader.Close())
	}
	f.ErrorIs(err, want)
}

func (retentionTests) PositionsMeanWhatIsLeft(f *fixture) {
	stream := f.shortStream()
	f.overflow(stream, 0)
	f.publish(stream, text("end"))
	for _, from := range []streams.Position{streams.First(), streams.Tail(1000), streams.At(time.Now().Add(-time.Hour))} {
		got := f.read(stream, streams.ReaderConfig{From: from, Until: streams.End()})
		f.NotEmpty(got, "from %v", from)
		f.Positive(got[0].Offset, "from %v", from)
		f.Equal("end", string(got[len(got)-1].Body), "from %v", from)
	}
}

func (retentionTests) RecreatedShorter(f *fixture) { f.recreatedWith(2) }

func (retentionTests) RecreatedLonger(f *fixture) { f.recreatedWith(20) }

func (f *fixture) recreatedWith(count int) {
	stream := f.stream(numbered(0, 5)...)
	f.Equal(numbers(0, 5), f.resume(stream))
	f.recreate(stream)
	f.publish(stream, numbered(100, 100+count)...)
	f.failsWith(streams.ErrRecreated, stream, named())
	f.NoError(f.client.DeleteCheckpoint(f.ctx, refTo(stream)))
	f.Equal(numbers(100, 100+count), f.resume(stream))
}

func (retentionTests) RecreatedUnderAReader(f *fixture) {
	stream := f.stream(numbered(0, 5)...)
	reader := f.reader(stream, following())
	f.take(reader, 5)
	f.recreate(stream)
	f.publish(stream, numbered(100, 120)...)
	run := f.follow(reader, failAt("119", errHandler))
	if err := run.result(); !errors.Is(err, streams.ErrStreamNotFound) {
		f.ErrorIs(err, streams.ErrRecreated)
	}
	f.Equal(numbers(4, 5), run.bodies())
}
