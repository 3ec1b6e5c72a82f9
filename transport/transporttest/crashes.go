package transporttest

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

type crashTests struct{}

var errDead = errors.New("the process is dead")

// mortalStore saves nothing after kill, which is all that a killed process leaves behind.
type mortalStore struct {
	offsets.Claimer
	dead atomic.Bool
}

func (f *fixture) mortalStore() *mortalStore {
	return &mortalStore{Claimer: offsets.NewStream(f.transport).Fencing()}
}

func (s *mortalStore) Swap(ctx context.Context, move offsets.Move) error {
	if s.dead.Load() {
		return errDead
	}
	return s.Claimer.Swap(ctx, move)
}

func (s *mortalStore) Release(ctx context.Context, key offsets.Key) error {
	return s.Claimer.(offsets.Releaser).Release(ctx, key)
}

// process runs a reader until its end, or until kills returns true for a message.
func (f *fixture) process(stream string, config streams.ReaderConfig, batches bool, handled *record[string], kills func(body string) bool) (died bool, err error) {
	f.t.Helper()
	store := f.mortalStore()
	config.Store = store
	reader := f.reader(stream, config)
	ctx, die := context.WithCancel(f.ctx)
	defer die()
	handle := func(_ context.Context, batch []*streams.Message) error {
		if !store.dead.Load() && slices.ContainsFunc(bodies(batch), kills) {
			store.dead.Store(true)
			die()
		}
		if store.dead.Load() {
			return errDead
		}
		for _, body := range bodies(batch) {
			handled.add(body)
		}
		return nil
	}
	if batches {
		err = reader.RunBatches(ctx, streams.BatchConfig{}, handle)
	} else {
		err = reader.Run(ctx, func(ctx context.Context, m *streams.Message) error { return handle(ctx, []*streams.Message{m}) })
	}
	err = errors.Join(err, reader.Close())
	return store.dead.Load(), err
}

func crashing(maxCrashes int) streams.ReaderConfig {
	config := whole(named())
	config.MaxCrashes, config.OnFailure = maxCrashes, streams.Park
	return config
}

func (f *fixture) findsTheGuilty(stream string, config streams.ReaderConfig, batches bool) {
	f.t.Helper()
	var handled record[string]
	deaths := 0
	for died := true; died; deaths++ {
		f.LessOrEqual(deaths, config.MaxCrashes+2)
		var err error
		died, err = f.process(stream, config, batches, &handled, func(body string) bool { return body == "250" })
		f.True(died || err == nil, "%v", err)
	}
	f.Greater(deaths-1, config.MaxCrashes)
	parked := f.stored(stream + ".parked")
	f.Equal([]string{"250"}, bodies(parked))
	f.Contains(parked[0].Headers[streams.CauseHeader], streams.ErrCrashed.Error())
	f.ElementsMatch(slices.Delete(numbers(0, 300), 250, 251), slices.Compact(slices.Sorted(slices.Values(handled.list()))))
}

func (crashTests) FindsTheGuiltyMessage(f *fixture) {
	f.findsTheGuilty(f.keyedStream(300), crashing(3), false)
}

func (crashTests) FindsItInABatch(f *fixture) {
	f.findsTheGuilty(f.keyedStream(300), crashing(2), true)
}

func (crashTests) FindsItAmongConcurrentPartitions(f *fixture) {
	name, _ := f.superStream(2)
	f.toDelete[name+".parked"] = true
	f.publishWith(name, bundling(), keyed(0, 300)...)
	f.findsTheGuilty(name, concurrently(crashing(2)), false)
}

func (crashTests) FindsItInABatchThatIsLargerThanCommitEvery(f *fixture) {
	config := crashing(2)
	config.CommitEvery = 10
	f.findsTheGuilty(f.bundledKeys(300), config, true)
}

// bundledKeys holds keyed(0, n) in one bundle, so that they arrive together.
func (f *fixture) bundledKeys(n int) string {
	stream := f.stream()
	f.toDelete[stream+".parked"] = true
	f.publishWith(stream, bundling(), keyed(0, n)...)
	return stream
}

func (crashTests) APanicInTheLoopCountsThoughTheReaderIsClosed(f *fixture) {
	stream := f.keyedStream(10)
	var handled []string
	program := func() {
		reader := f.reader(stream, crashing(2))
		defer reader.Close()
		for m, err := range reader.Messages(f.ctx) {
			f.NoError(err)
			if string(m.Body) == "7" {
				panic("poison")
			}
			handled = append(handled, string(m.Body))
		}
	}
	for range 3 {
		f.Panics(program)
	}
	f.NotPanics(program)
	f.Equal(slices.Delete(numbers(0, 10), 7, 8), handled)
	f.Equal([]string{"7"}, bodies(f.stored(stream+".parked")))
	f.Zero(f.checkpoint(stream).Crashes, "the last stop was clean")
}

func (crashTests) KillsAtOtherMessagesBlameNone(f *fixture) {
	stream := f.keyedStream(20)
	var handled record[string]
	for _, at := range []string{"3", "3", "4", "5", "6", "none"} {
		died, _ := f.process(stream, crashing(1), false, &handled, func(body string) bool { return body == at })
		f.Equal(at != "none", died)
	}
	f.False(f.exists(stream + ".parked"))
	f.Zero(f.checkpoint(stream).Crashes, "the last stop was clean")
}

func (crashTests) KillsDuringRetriesBlameNone(f *fixture) {
	stream, config := f.keyedStream(2), crashing(2)
	config.Retries, config.RetryDelay = streams.RetryForever, time.Millisecond
	for range 5 {
		store, calls := f.mortalStore(), 0
		config.Store = store
		ctx, die := context.WithCancel(f.ctx)
		reader := f.reader(stream, config)
		f.Error(reader.Run(ctx, func(context.Context, *streams.Message) error {
			calls++
			if calls == 2 {
				store.dead.Store(true)
				die()
			}
			return errHandler
		}))
		die()
		f.Error(reader.Close())
		f.Equal(2, calls)
	}
}

func (crashTests) WithoutAPolicyTheReaderStopsThereEveryTime(f *fixture) {
	stream, config := f.keyedStream(4), crashing(2)
	config.OnFailure = nil
	for start := range 5 {
		died, err := f.process(stream, config, false, new(record[string]), func(body string) bool { return body == "1" })
		f.Equal(start < 3, died)
		if !died {
			f.ErrorIs(err, streams.ErrCrashed)
			f.EqualValues(1, f.handlerError(err).Offset)
		}
	}
	f.Equal(numbers(1, 4), f.resume(stream), "a reader without MaxCrashes tries it again")
}

func (crashTests) NeedsAStoreThatKeepsTheCount(f *fixture) {
	config := crashing(2)
	config.Store = new(basicStore)
	_, err := f.collect(f.reader(f.stream(text("0")), config))
	f.ErrorIs(err, errors.ErrUnsupported)
}
