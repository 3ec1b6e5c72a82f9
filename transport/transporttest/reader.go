package transporttest

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

type readerTests struct{}

func following() streams.ReaderConfig { return streams.ReaderConfig{From: streams.First()} }

func (readerTests) AreIndependent(f *fixture) {
	stream := f.stream(numbered(0, 100)...)
	idle := f.reader(stream, streams.ReaderConfig{From: streams.First(), Prefetch: 1})
	closed, first, second := f.follow(f.reader(stream, following())), f.follow(f.reader(stream, following())), f.follow(f.another().reader(stream, following()))
	f.Equal(numbers(0, 100), closed.await(100))
	closed.stop()
	f.publish(stream, numbered(100, 200)...)
	f.Equal(numbers(0, 200), first.await(200))
	f.Equal(numbers(0, 200), second.await(200))
	f.Equal(numbers(0, 200), bodies(f.take(idle, 200)))
}

func (readerTests) SmallBuffer(f *fixture) {
	messages := numbered(0, 30)
	for i := range messages {
		messages[i].Key, messages[i].Body = string(messages[i].Body), noise(1, 100_000)
	}
	got := f.read(f.stream(messages...), whole(streams.ReaderConfig{BufferBytes: 1}))
	f.Len(got, len(messages))
	for i, m := range got {
		f.Equal(messages[i].Key, m.Key)
	}
}

func (readerTests) BreakLeavesTheMessageUnhandled(f *fixture) {
	reader := f.reader(f.stream(numbered(0, 10)...), whole(streams.ReaderConfig{}))
	f.Equal(numbers(0, 4), bodies(f.take(reader, 4)))
	f.Equal(numbers(3, 6), bodies(f.take(reader, 3)))
	f.PanicsWithValue("in the loop", func() {
		for m := range reader.Messages(f.ctx) {
			if string(m.Body) == "7" {
				panic("in the loop")
			}
		}
	})
	run := f.follow(reader)
	f.NoError(run.result())
	f.Equal(numbers(7, 10), run.bodies())
	f.Empty(f.drain(reader))
}

func (readerTests) ContextEndsOnlyTheRun(f *fixture) {
	stream := f.stream()
	reader := f.reader(stream, streams.ReaderConfig{From: streams.Offset(0)})
	var yielded []error
	for _, err := range reader.Messages(f.briefly()) {
		yielded = append(yielded, err)
	}
	f.Len(yielded, 1)
	f.ErrorIs(yielded[0], context.DeadlineExceeded)
	f.ErrorIs(reader.WaitCaughtUp(f.cancelled()), context.Canceled)

	f.publish(stream, numbered(0, 5)...)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	f.ErrorIs(reader.Run(ctx, func(_ context.Context, m *streams.Message) error {
		if string(m.Body) == "1" {
			cancel()
		}
		return nil
	}), context.Canceled)
	f.Equal(numbers(2, 5), bodies(f.take(reader, 3)))
}

func (readerTests) OneRunAtATime(f *fixture) {
	run := f.follow(f.reader(f.stream(text("a")), following()))
	run.await(1)
	_, err := f.collect(run.Reader)
	f.ErrorIs(err, streams.ErrRunning)
	run.stop()
}

func (readerTests) CloseEndsTheLoop(f *fixture) {
	reader := f.reader(f.stream(text("a")), following())
	closed := f.start(func() error {
		if err := reader.WaitCaughtUp(f.ctx); err != nil {
			return err
		}
		return reader.Close()
	})
	f.Equal([]string{"a"}, bodies(f.drain(reader)))
	f.NoError(closed())
	_, err := f.collect(reader)
	f.ErrorIs(err, streams.ErrClosed)
}

func (readerTests) CloseLetsTheHandlerFinish(f *fixture) {
	stream, gate := f.stream(numbered(0, 10)...), f.gateAt(bodyIs("3"))
	run := f.follow(f.reader(stream, named()), gate.hold)
	f.await(gate.reached, "the handler is running")
	closed := f.start(run.Close)
	f.eventually("the reader is closing", func() bool { return errors.Is(run.WaitCaughtUp(f.briefly()), streams.ErrClosed) })
	time.Sleep(quietTime)
	f.False(isClosed(run.ended), "the run ended under its handler")
	gate.open()
	f.NoError(closed())
	f.NoError(run.result())
	f.Contains(run.bodies(), "3")
	f.Equal(numbers(0, 10), append(run.bodies(), f.resume(stream)...))
}

func (readerTests) CloseCutsOffAStuckHandler(f *fixture) {
	stream, gate := f.stream(numbered(0, 10)...), f.gateAt(bodyIs("3"))
	config := named()
	config.Store = &offsets.Memory{} // saves within any time limit
	run := f.follow(f.another(streams.WithCloseTimeout(2*time.Second)).reader(stream, config), gate.hold)
	f.await(gate.reached, "the handler is running")
	f.ErrorIs(run.Close(), context.DeadlineExceeded)
	f.NoError(run.result())
	f.Equal(numbers(3, 10), bodies(f.read(stream, whole(config))))
}

func (readerTests) ClientCloseClosesEverything(f *fixture) {
	source, target := f.stream(numbered(0, 10)...), f.stream()
	service := f.another()
	producer := service.producer(target, streams.ProducerConfig{})
	run := f.follow(service.reader(source, named()), func(ctx context.Context, m *streams.Message) error { return producer.Send(ctx, *m) })
	run.await(10)
	f.NoError(service.client.Close())
	f.NoError(service.client.Close())
	f.NoError(run.result())
	f.ErrorIs(producer.Send(f.ctx, text("late")), streams.ErrClosed)
	_, err := service.client.NewReader(f.ctx, source, following())
	f.ErrorIs(err, streams.ErrClosed)
	f.Equal(numbers(0, 10), bodies(f.stored(target)))
	f.Empty(f.resume(source))
}

func (readerTests) StreamDeleted(f *fixture) {
	stream := f.stream(numbered(0, 3)...)
	run := f.follow(f.reader(stream, following()))
	run.await(3)
	f.NoError(f.another().client.Delete(f.ctx, stream))
	f.ErrorIs(run.result(), streams.ErrStreamNotFound)
	f.ErrorIs(run.Stats(f.ctx).LastError, streams.ErrStreamNotFound)
	_, err := f.collect(run.Reader)
	f.ErrorIs(err, streams.ErrStreamNotFound)
}

func (readerTests) RefusesInvalidSettings(f *fixture) {
	stream := f.stream()
	for _, config := range []streams.ReaderConfig{
		{From: streams.Tail(-1)}, {From: streams.Offset(1 << 63)}, {From: streams.At(time.Unix(-5, 0))},
		{Until: streams.First()}, {Until: streams.At(time.Now().Add(time.Hour))}, {Prefetch: -1}, {Partitions: []string{"other"}},
		{ManualCommit: true}, {SingleActive: true}, {Store: &offsets.Memory{}}, {Name: "nul\x00"}, {MatchUnfiltered: true}, {Filters: []string{""}},
	} {
		_, err := f.client.NewReader(f.ctx, stream, config)
		f.ErrorIs(err, streams.ErrInvalidConfig, "%+v", config)
	}
}
