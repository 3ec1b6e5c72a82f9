package transporttest

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/streams"
)

type concurrencyTests struct{}

func concurrently(config streams.ReaderConfig) streams.ReaderConfig {
	config.Concurrency = 4
	return config
}

// keyedStream holds keyed(0, n), half of them in bundles.
func (f *fixture) keyedStream(n int) string {
	f.t.Helper()
	stream := f.stream(keyed(0, n/2)...)
	f.publishWith(stream, bundling(), keyed(n/2, n)...)
	f.toDelete[stream+".parked"] = true
	return stream
}

// runAll runs a reader to its end, closes it, and returns what passed the steps.
func (f *fixture) runAll(stream string, config streams.ReaderConfig, steps ...handler) []*streams.Message {
	f.t.Helper()
	run := f.follow(f.reader(stream, config), steps...)
	f.NoError(run.result())
	f.NoError(run.Close())
	return run.handled.list()
}

func (concurrencyTests) TheLimitCoversAllPartitions(f *fixture) {
	name, _ := f.superStream(3)
	f.publish(name, numbered(0, 30)...)
	var running atomic.Int32
	gate := f.gateAt(func(*streams.Message) bool { return running.Add(1) > 0 })
	run := f.follow(f.reader(name, concurrently(whole(named()))), gate.hold)
	f.eventually("four handlers run", func() bool { return running.Load() >= 4 })
	time.Sleep(quietTime)
	f.EqualValues(4, running.Load())
	gate.open()
	f.NoError(run.result())
	f.ElementsMatch(numbers(0, 30), run.bodies())
}

func (concurrencyTests) ASlowKeyHoldsUpOnlyItself(f *fixture) {
	stream, gate := f.keyedStream(200), f.gateAt(bodyIs("13"))
	config := concurrently(named())
	config.CommitEvery = 50
	run := f.follow(f.reader(stream, config), gate.hold)
	f.Equal([]string{"3"}, slices.DeleteFunc(run.await(181), func(body string) bool { return body[len(body)-1] != '3' }))
	f.eventually("the checkpoint is saved by count", func() bool { return f.checkpoint(stream).Ahead != "" })
	f.LessOrEqual(f.checkpoint(stream).Next, uint64(13))
	f.ErrorIs(run.WaitCaughtUp(f.briefly()), context.DeadlineExceeded)
	gate.open()
	f.NoError(run.WaitCaughtUp(f.ctx))
	f.holdsKeyed(run.handled.list(), 0, 200)
}

// closeBehindGate closes a reader while one of its handlers is held up.
func (f *fixture) closeBehindGate(run *follower, gate gate) {
	f.t.Helper()
	closed := f.start(run.Close)
	f.eventually("the reader is closing", func() bool { return errors.Is(run.Run(f.ctx, nil), streams.ErrClosed) })
	time.Sleep(quietTime) // for the run to hear of it
	gate.open()
	f.NoError(closed())
	f.NoError(run.result())
}

func (concurrencyTests) ACleanStopRepeatsAndSkipsNothing(f *fixture) {
	basic := concurrently(whole(named()))
	basic.Store = new(basicStore)
	for _, config := range []streams.ReaderConfig{concurrently(whole(named())), basic} {
		stream, gate := f.keyedStream(200), f.gateAt(bodyIs("13"))
		run := f.follow(f.reader(stream, config), gate.hold)
		run.await(181)
		f.closeBehindGate(run, gate)
		config.Concurrency = 0 // any reader of the name knows what is handled
		f.holdsKeyed(append(run.handled.list(), f.runAll(stream, config)...), 0, 200)
	}
}

func (concurrencyTests) TheLongestListOfGapsIsSaved(f *fixture) {
	const gaps = 8000
	stream, gate := f.stream(), f.gateAt(bodyIs("0"))
	messages := numbered(0, 2*gaps)
	for i := range gaps {
		messages[2*i].Key = "stuck"
	}
	f.publishWith(stream, bundling(), messages...)
	run := f.follow(f.reader(stream, concurrently(whole(named()))), gate.hold, failAt("0", errHandler))
	run.await(gaps)
	gate.open()
	f.ErrorIs(run.result(), errHandler)
	f.NoError(run.Close())
	rest := f.read(stream, whole(named()))
	f.Len(rest, gaps)
	f.Len(groupBodies(rest, byKey)["stuck"], gaps)
}

func (concurrencyTests) AFailureKeepsWhatIsHandledAfterIt(f *fixture) {
	stream, gate := f.keyedStream(200), f.gateAt(bodyIs("113"))
	run := f.follow(f.reader(stream, concurrently(whole(named()))), gate.hold, failAt("113", errHandler))
	run.await(191)
	gate.open()
	f.Equal(&streams.HandlerError{Stream: stream, Offset: 100, Index: 13, Err: errHandler}, f.handlerError(run.result()))

	again := f.follow(run.Reader, failAt("153", errHandler))
	f.ErrorIs(again.result(), errHandler)
	f.Equal([]string{"113", "123", "133", "143"}, again.bodies())
	f.NoError(run.Close())
	f.Equal([]string{"153", "163", "173", "183", "193"}, f.resume(stream))
}

func (concurrencyTests) RetriesAndParksInTheKeysOrder(f *fixture) {
	stream, config := f.keyedStream(100), concurrently(whole(named()))
	config.Retries, config.RetryDelay, config.OnFailure = 2, time.Millisecond, streams.Park
	var calls record[*streams.Message]
	handled := f.runAll(stream, config, func(_ context.Context, m *streams.Message) error {
		calls.add(m)
		return nil
	}, failAt("17", errHandler))
	f.Len(handled, 99)
	f.Equal([]string{"7", "17", "17", "17", "27"}, groupBodies(calls.list(), byKey)["7"][:5])
	f.Equal([]string{"17"}, bodies(f.stored(stream+".parked")))
	f.Empty(f.resume(stream))
}

func (concurrencyTests) AMessageThatAwaitsARetryLeavesItsTurnToOthers(f *fixture) {
	stream, config := f.keyedStream(100), named()
	config.Concurrency, config.MaxCrashes, config.Retries, config.RetryDelay = 1, 2, 1, time.Hour
	run := f.follow(f.reader(stream, config), failAt("3", errHandler), failAt("4", errHandler))
	f.Len(run.await(80), 80)
	run.stop()
	f.Len(f.resume(stream), 20)
}

func (concurrencyTests) AFilterForRepeatsDropsNoMessageThatWasOvertaken(f *fixture) {
	stream, gate := f.stream(), f.gateAt(bodyIs("13"))
	f.publishWith(stream, writer(), keyed(1, 101)...)
	var (
		filter  dedup.Filter
		handled record[*streams.Message]
	)
	run := f.follow(f.reader(stream, concurrently(whole(named()))), gate.hold, filter.Wrap(func(_ context.Context, m *streams.Message) error {
		handled.add(m)
		return nil
	}))
	run.await(91)
	gate.open()
	f.NoError(run.result())
	f.holdsKeyed(handled.list(), 1, 101)
}

func (concurrencyTests) AHandOverRepeatsAndSkipsNothing(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	stream, gate, config := f.keyedStream(200), f.gateAt(bodyIs("13")), concurrently(named())
	config.SingleActive = true
	first := f.follow(f.reader(stream, config), gate.hold)
	first.await(181)
	second := f.follow(f.another().reader(stream, config))
	f.closeBehindGate(first, gate)
	f.NoError(second.WaitCaughtUp(f.ctx))
	f.holdsKeyed(append(first.handled.list(), second.handled.list()...), 0, 200)
}

func (concurrencyTests) ResultsKeepThePartitionsOrder(f *fixture) {
	stream, gate := f.keyedStream(100), f.gateAt(bodyIs("95"))
	var (
		prepared atomic.Int32
		emitted  record[string]
	)
	reader := f.reader(stream, concurrently(whole(named())))
	result := f.start(func() error {
		return streams.RunInOrder(f.ctx, reader, func(ctx context.Context, m *streams.Message) (string, error) {
			defer prepared.Add(1)
			return string(m.Body), gate.hold(ctx, m)
		}, func(_ context.Context, _ *streams.Message, body string) error {
			emitted.add(body)
			return nil
		})
	})
	f.eventually("all others are prepared", func() bool { return prepared.Load() == 99 && len(emitted.list()) >= 95 })
	f.Equal(numbers(0, 95), emitted.list())
	gate.open()
	f.NoError(result())
	f.Equal(numbers(0, 100), emitted.list())
}

func (concurrencyTests) ResultsThatWaitForTheirTurnAreBounded(f *fixture) {
	const resultBytes, room = 1 << 20, 8
	stream, gate, config := f.stream(numbered(0, 100)...), f.gateAt(bodyIs("0")), concurrently(whole(named()))
	config.BufferBytes = room * resultBytes
	var prepared atomic.Int32
	reader, large := f.reader(stream, config), make([]byte, resultBytes)
	result := f.start(func() error {
		return streams.RunInOrder(f.ctx, reader, func(ctx context.Context, m *streams.Message) ([]streams.Message, error) {
			defer prepared.Add(1)
			return []streams.Message{{Body: large}}, gate.hold(ctx, m)
		}, func(context.Context, *streams.Message, []streams.Message) error { return nil })
	})
	f.eventually("the room is used", func() bool { return prepared.Load() >= room })
	time.Sleep(quietTime)
	f.Less(int(prepared.Load()), 50)
	gate.open()
	f.NoError(result())
	f.EqualValues(100, prepared.Load())
}

func (concurrencyTests) PauseHoldsResultsBackToo(f *fixture) {
	stream, gate := f.stream(numbered(0, 20)...), f.gateAt(bodyIs("0"))
	var (
		prepared atomic.Int32
		emitted  record[string]
	)
	reader := f.reader(stream, concurrently(whole(named())))
	result := f.start(func() error {
		return streams.RunInOrder(f.ctx, reader, func(ctx context.Context, m *streams.Message) (string, error) {
			defer prepared.Add(1)
			return string(m.Body), gate.hold(ctx, m)
		}, func(_ context.Context, _ *streams.Message, body string) error {
			if body == "2" {
				reader.Pause()
			}
			emitted.add(body)
			return nil
		})
	})
	f.eventually("all others are prepared", func() bool { return prepared.Load() == 19 })
	gate.open()
	f.eventually("it is paused", func() bool { return len(emitted.list()) >= 3 })
	time.Sleep(quietTime)
	f.Equal(numbers(0, 3), emitted.list())
	reader.Resume()
	f.NoError(result())
	f.Equal(numbers(0, 20), emitted.list())
}

func (concurrencyTests) RefusesWhatCouldPassAnUnhandledMessage(f *fixture) {
	stream, config := f.stream(text("0")), concurrently(whole(named()))
	reader := f.reader(stream, config)
	_, err := f.collect(reader)
	f.ErrorIs(err, streams.ErrInvalidConfig)
	_, err = f.runBatches(reader, streams.BatchConfig{})
	f.ErrorIs(err, streams.ErrInvalidConfig)
	f.ErrorIs(reader.Run(f.ctx, reader.Commit), streams.ErrInvalidConfig)
	config.ManualCommit = true
	_, err = f.openReader(stream, config)
	f.ErrorIs(err, streams.ErrInvalidConfig)
}
