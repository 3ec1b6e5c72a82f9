package transporttest

import (
	"errors"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

type repairTests struct{}

var errStuck = errors.New("the handler cannot take this message")

// inEachStore runs test with the default store, files and the broker's tracking.
func (f *fixture) inEachStore(test func(store offsets.Store)) {
	test(nil)
	test(offsets.NewFile(f.t.TempDir()))
	if server, err := offsets.NewServer(f.transport); err == nil {
		test(server)
	}
}

// running is a reader that looks at its checkpoint often, and never gives up on a message.
func running(store offsets.Store) streams.ReaderConfig {
	config := named()
	config.Store, config.CommitInterval = store, 20*time.Millisecond
	config.Retries, config.MaxRetryDelay = streams.RetryForever, time.Millisecond
	return config
}

func (f *fixture) awaitNext(ref streams.ReaderRef, next uint64) {
	f.t.Helper()
	f.eventually("the checkpoint is saved", func() bool {
		places, err := f.client.Checkpoints(f.ctx, ref)
		f.NoError(err)
		return places[0].Checkpoint != nil && places[0].Checkpoint.Next == next
	})
}

func (f *fixture) skip(ref streams.ReaderRef, config streams.SkipConfig) string {
	f.t.Helper()
	skipped, err := f.client.SkipMessage(f.ctx, ref, config)
	f.NoError(err)
	return string(skipped.Message.Body)
}

func (repairTests) AnIdleReaderGivesWay(f *fixture) {
	f.inEachStore(func(store offsets.Store) {
		for _, manual := range []bool{false, true} {
			stream, config := f.stream(numbered(0, 5)...), running(store)
			ref := streams.ReaderRef{Stream: stream, Name: readerName, Store: store}
			config.ManualCommit = manual
			run := f.follow(f.reader(stream, config))
			run.await(5)
			if !manual {
				f.awaitNext(ref, 5)
			}
			f.NoError(f.client.SetCheckpoint(f.ctx, ref, streams.Offset(3)))
			f.ErrorIs(run.result(), streams.ErrFenced)
			f.NoError(run.Close())
			f.Equal(numbers(3, 5), bodies(f.read(stream, whole(config))))
		}
	})
}

func (repairTests) ABusyReaderCannotOverwriteAChange(f *fixture) {
	f.inEachStore(func(store offsets.Store) {
		stream, config := f.stream(numbered(0, 200)...), running(store)
		ref := streams.ReaderRef{Stream: stream, Name: readerName, Store: store}
		config.CommitEvery = 1
		run := f.follow(f.reader(stream, config))
		run.await(3)
		f.NoError(f.client.SetCheckpoint(f.ctx, ref, streams.First()))
		f.ErrorIs(run.result(), streams.ErrFenced)
		_ = run.Close() // may tell of the fence again
		f.Equal(numbers(0, 200), bodies(f.read(stream, whole(running(store)))))
	})
}

func (repairTests) AGroupCarriesOnFromTheNewPlace(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	f.inEachStore(func(store offsets.Store) {
		stream, config := f.stream(numbered(0, 3)...), running(store)
		ref := streams.ReaderRef{Stream: stream, Name: readerName, Store: store}
		config.SingleActive = true
		run, want := f.follow(f.reader(stream, config)), numbers(0, 3)
		f.awaitNext(ref, 3)
		f.NoError(f.client.SetCheckpoint(f.ctx, ref, streams.Offset(1)))
		want = append(want, numbers(1, 3)...)
		f.Equal(want, run.await(len(want)))

		f.awaitNext(ref, 3)
		if err := f.client.DeleteCheckpoint(f.ctx, ref); !errors.Is(err, errors.ErrUnsupported) {
			f.NoError(err)
			want = append(want, numbers(0, 3)...)
			f.Equal(want, run.await(len(want)))
		}
		run.stop()
	})
}

func (repairTests) AGroupGoesBackToThePlaceThatIsStored(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	stream, config := f.stream(numbered(0, 3)...), named()
	config.SingleActive, config.CommitEvery = true, 4
	run := f.follow(f.reader(stream, config))
	run.await(3) // and none is saved
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.First()))
	f.publish(stream, numbered(3, 4)...)
	f.Equal(append(numbers(0, 4), numbers(0, 4)...), run.await(8))
	run.stop()
}

func (repairTests) SkipFreesAStuckGroup(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	f.inEachStore(func(store offsets.Store) {
		stream, config := f.stream(numbered(0, 4)...), running(store)
		ref := streams.ReaderRef{Stream: stream, Name: readerName, Store: store}
		config.SingleActive = true
		run := f.follow(f.reader(stream, config), failAt("2", errStuck))
		f.awaitNext(ref, 2)
		f.Equal("2", f.skip(ref, streams.SkipConfig{}))
		f.Equal([]string{"0", "1", "3"}, run.await(3))
		run.stop()
	})
}

func (repairTests) SkipPassesOneMessageWhereverItLies(f *fixture) {
	stream, a, b := f.stream(text("first")), parts("abc"), parts("xy")
	f.makeGap(stream)
	f.makeGap(stream)
	f.lay(stream, a[0], b[0], a[1], b[1], a[2])
	f.publishWith(stream, bundling(), numbered(0, 4)...)
	f.publish(stream, text("last"))
	all := bodies(f.stored(stream))
	f.Len(all, 8)

	f.deleteStateLater("checkpoint", stream, readerName)
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.First()))
	f.Equal(all[0], f.skip(refTo(stream), streams.SkipConfig{DryRun: true}))
	for _, want := range all[:5] { // the last two of which lie in the bundle
		f.Equal(want, f.skip(refTo(stream), streams.SkipConfig{}))
	}
	f.Equal(all[5:], f.resume(stream))
	_, err := f.client.SkipMessage(f.ctx, refTo(stream), streams.SkipConfig{})
	f.ErrorIs(err, streams.ErrNothingToSkip)
}

func (repairTests) SkipGoesByTheReadersFilters(f *fixture) {
	messages := numbered(0, 5)
	for i := range messages {
		messages[i].Filter = []string{"even", "odd"}[i%2]
	}
	stream, config := f.stream(messages...), whole(named())
	config.Filters = []string{"odd"}
	_, err := f.client.SkipMessage(f.ctx, refTo(stream), streams.SkipConfig{})
	f.ErrorIs(err, offsets.ErrNoCheckpoint)
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.First()))
	f.Equal("1", f.skip(refTo(stream), streams.SkipConfig{Filters: config.Filters}))
	f.Equal([]string{"3"}, bodies(f.read(stream, config)))
}

func (repairTests) SkipKeepsWhatWasHandledAhead(f *fixture) {
	stream, config := f.stream(numbered(0, 6)...), running(nil)
	config.Concurrency = 6
	run := f.follow(f.reader(stream, config), failAt("1", errStuck), failAt("3", errStuck), failAt("5", errStuck))
	run.await(3)
	run.stop()
	f.Equal("1", f.skip(refTo(stream), streams.SkipConfig{}))
	f.Equal("3", f.skip(refTo(stream), streams.SkipConfig{}))
	f.Equal([]string{"5"}, f.resume(stream))
}

func (repairTests) SkipClearsOnlyItsMessagesCrashes(f *fixture) {
	stream, store := f.stream(numbered(0, 3)...), new(offsets.Memory)
	key, crashes := offsets.Key{Stream: stream, Reader: readerName}, offsets.Crashes{Starts: 3, Offset: 1, Calls: 2}
	f.NoError(store.Save(f.ctx, key, offsets.Checkpoint{Crashes: crashes}))
	for _, want := range []offsets.Crashes{crashes, {}} {
		f.skip(streams.ReaderRef{Stream: stream, Name: readerName, Store: store}, streams.SkipConfig{})
		held, err := store.Load(f.ctx, key)
		f.NoError(err)
		f.Equal(want, held.Crashes)
	}
}

func (repairTests) SkipNeedsOnePartition(f *fixture) {
	stream := f.declare(streams.StreamConfig{Partitions: 2})
	f.publish(stream+"-0", text("a"))
	f.publish(stream+"-1", text("b"), text("c"))
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.First()))
	_, err := f.client.SkipMessage(f.ctx, refTo(stream), streams.SkipConfig{})
	f.ErrorIs(err, streams.ErrInvalidConfig)
	f.Equal("a", f.skip(refTo(stream+"-0"), streams.SkipConfig{}))
	f.Equal("b", f.skip(refTo(stream), streams.SkipConfig{}))
	f.Equal([]string{"c"}, f.resume(stream))
}

func (repairTests) SkipRefusesWhatTheBrokersTrackingCannotHold(f *fixture) {
	if !f.supports(OffsetTracking) {
		return
	}
	server, err := offsets.NewServer(f.transport)
	f.NoError(err)
	ref := streams.ReaderRef{Stream: f.bundled(3), Name: readerName, Store: server}
	f.NoError(f.client.SetCheckpoint(f.ctx, ref, streams.First()))
	_, err = f.client.SkipMessage(f.ctx, ref, streams.SkipConfig{})
	f.ErrorIs(err, errors.ErrUnsupported)
}

func (repairTests) AnIdlePipeGivesWay(f *fixture) {
	if !f.runsPipes() {
		return
	}
	e := f.ends(f.stream(text("1"), text("4")), f.stream())
	e.Config = running(nil)
	result := f.start(func() error { return e.run(f.ctx, fanOut) })
	f.awaitNext(refTo(e.Stream), 2)
	time.Sleep(quietTime) // in which it must not take its own checkpoint for another's
	f.publish(e.Stream, text("7"))
	f.awaitNext(refTo(e.Stream), 3)
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(e.Stream), streams.First()))
	f.ErrorIs(result(), streams.ErrFenced)
}

func (repairTests) SkipMakesAPipeRepeatNothing(f *fixture) {
	if !f.runsPipes() {
		return
	}
	e := f.ends(f.stream(text("1"), text("4"), text("7"), text("10")), f.stream())
	f.killAt(e, "7")
	f.NotEqual("7", f.skip(refTo(e.Stream), streams.SkipConfig{}), "the checkpoint is behind the outputs")
	f.NoError(e.run(f.ctx, fanOut))
	f.Equal([]string{"1.0", "4.0", "7.0", "10.0"}, bodies(f.stored(e.sink.Stream)))
}
