package transporttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	groups "github.com/runnel/runnel/internal/group"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

type pipeTests struct{}

// fanOut gives an input none, one or two outputs, by its number.
func fanOut(_ context.Context, in *streams.Message) (outputs []streams.Message, err error) {
	n, err := strconv.Atoi(string(in.Body))
	for i := range n % 3 {
		outputs = append(outputs, streams.Message{Key: in.Key, Body: fmt.Appendf(nil, "%d.%d", n, i)})
	}
	return outputs, err
}

func (f *fixture) fannedOut(inputs []streams.Message) (outputs []*streams.Message) {
	for _, in := range inputs {
		some, err := fanOut(f.ctx, &in)
		f.NoError(err)
		for _, m := range some {
			outputs = append(outputs, &m)
		}
	}
	return outputs
}

// ends are the two ends of a pipe.
type ends struct {
	pipe.Source
	sink pipe.Sink
}

func (f *fixture) ends(source, sink string) ends {
	f.deleteStateLater("checkpoint", source, readerName)
	f.t.Cleanup(func() { // the pipe has named its producers
		reader, err := f.client.NewReader(f.ctx, sink, whole(streams.ReaderConfig{}))
		if err != nil {
			return
		}
		for _, m := range f.drain(reader) {
			f.toDelete[sidename.For("sequence", m.Stream, m.Producer)] = true
		}
	})
	return ends{pipe.Source{Client: f.client, Stream: source, Config: whole(named())}, pipe.Sink{Client: f.client, Stream: sink}}
}

func (e ends) run(ctx context.Context, step pipe.Step) error {
	return pipe.Run(ctx, e.Source, e.sink, step)
}

// killAt runs a pipe that dies at an input, with outputs stored that its checkpoint is behind.
func (f *fixture) killAt(e ends, body string) {
	f.t.Helper()
	store := f.mortalStore()
	e.Config.Store = store
	f.ErrorIs(e.run(f.ctx, func(ctx context.Context, in *streams.Message) ([]streams.Message, error) {
		if string(in.Body) == body {
			store.dead.Store(true)
			return nil, errDead
		}
		return fanOut(ctx, in)
	}), errDead)
}

func (f *fixture) pipesThroughKills(concurrency int, sink streams.ProducerConfig) {
	e := f.ends(f.keyedStream(300), f.stream())
	e.Config.CommitEvery, e.Config.Concurrency, e.sink.Config = 70, concurrency, sink
	e.sink.Client = f.another().client
	for _, body := range []string{"20", "100", "200"} {
		f.killAt(e, body)
	}
	for range 2 {
		f.NoError(e.run(f.ctx, fanOut))
		f.Equal(bodies(f.fannedOut(keyed(0, 300))), bodies(f.stored(e.sink.Stream)))
	}
}

// runsPipes reports whether the backend can run a pipe, and checks the refusal if not.
func (f *fixture) runsPipes() bool {
	if f.elects() {
		return true
	}
	f.ErrorIs(f.ends(f.stream(text("1")), f.stream()).run(f.ctx, fanOut), errors.ErrUnsupported)
	return false
}

func (pipeTests) EachOutputIsStoredOnceAndInOrder(f *fixture) {
	if f.runsPipes() {
		f.pipesThroughKills(0, streams.ProducerConfig{})
	}
}

func (pipeTests) WithConcurrencyAndBundles(f *fixture) {
	if f.runsPipes() {
		f.pipesThroughKills(8, bundling())
	}
}

func (pipeTests) WithPack(f *fixture) {
	if f.runsPipes() {
		f.pipesThroughKills(0, streams.ProducerConfig{Pack: true})
	}
}

func (pipeTests) AGroupBetweenSuperStreams(f *fixture) {
	if !f.runsPipes() {
		return
	}
	source, _ := f.superStream(2)
	sink, _ := f.superStream(3)
	e := f.ends(source, sink)
	e.Config.SingleActive, e.Config.Until, e.Config.Concurrency = true, streams.Position{}, 4
	f.toDelete[groups.Stream(source, readerName)], f.toDelete[groups.RosterStream(source, readerName)] = true, true
	join := func() (leave func()) {
		member, client := e, f.another().client
		member.Client, member.sink.Client = client, client
		ctx, cancel := context.WithCancel(f.ctx)
		result := f.start(func() error { return member.run(ctx, fanOut) })
		return func() {
			cancel()
			f.Equal(context.Canceled, result())
		}
	}
	outputs := f.follow(f.reader(sink, following()))
	leave := join()
	for round := range 3 {
		f.publish(source, keyed(90*round, 90*round+90)...)
		next := join()
		outputs.await(90*round + 90)
		leave()
		leave = next
	}
	leave()
	f.Equal(groupBodies(f.fannedOut(keyed(0, 270)), byKey), groupBodies(f.stored(sink), byKey))
}

func (pipeTests) ARewoundOrNewSourceIsStoredAnew(f *fixture) {
	if !f.runsPipes() {
		return
	}
	e := f.ends(f.stream(text("1"), text("4"), text("7")), f.stream())
	f.NoError(e.run(f.ctx, fanOut))
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(e.Stream), streams.Offset(1)))
	f.killAt(e, "7")
	f.NoError(e.run(f.ctx, fanOut))

	f.recreate(e.Stream)
	f.publish(e.Stream, text("10"), text("13"), text("16"))
	f.ErrorIs(e.run(f.ctx, fanOut), streams.ErrRecreated)
	f.NoError(f.client.DeleteCheckpoint(f.ctx, refTo(e.Stream)))
	store, dying := f.mortalStore(), e
	dying.Config.Store = store
	f.ErrorIs(dying.run(f.ctx, func(ctx context.Context, in *streams.Message) ([]streams.Message, error) {
		if store.dead.Swap(true) {
			return nil, errDead
		}
		return fanOut(ctx, in)
	}), errDead)

	f.recreate(e.Stream) // the checkpoint has passed no message, and so cannot tell
	f.publish(e.Stream, text("19"))
	f.NoError(e.run(f.ctx, fanOut))
	f.Equal([]string{"1.0", "4.0", "7.0", "4.0", "7.0", "10.0", "19.0"}, bodies(f.stored(e.sink.Stream)))
}

func (pipeTests) ThePlaceAfterTheFirstInputIsSavedAtOnce(f *fixture) {
	if f.runsPipes() {
		e := f.ends(f.stream(text("1"), text("4")), f.stream())
		f.killAt(e, "4")
		f.EqualValues(1, f.checkpoint(e.Stream).Next)
	}
}

func (pipeTests) AFailedStepStoresNoOutputAndCanBeReplayed(f *fixture) {
	if !f.runsPipes() {
		return
	}
	e := f.ends(f.parkableStream(), f.stream())
	e.Config.OnFailure, e.Config.Concurrency, e.Config.Retries, e.Config.RetryDelay = streams.Park, 2, 1, time.Millisecond
	f.NoError(e.run(f.ctx, func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
		switch string(in.Body) {
		case "1":
			return []streams.Message{*in}, errHandler
		case "2":
			return []streams.Message{*in, {Key: "\x00"}}, nil
		case "3":
			return slices.Repeat([]streams.Message{*in}, pipe.MaxOutputs+1), nil
		}
		return []streams.Message{*in}, nil
	}))
	f.Equal([]string{"0", "4"}, bodies(f.stored(e.sink.Stream)))
	f.ElementsMatch(numbers(1, 4), bodies(f.stored(e.Stream+".parked")))

	e.Config = f.parkedOf(e.Stream)
	f.NoError(e.run(f.ctx, fanOut))
	f.ElementsMatch([]string{"0", "4", "1.0", "2.0", "2.1"}, bodies(f.stored(e.sink.Stream)))
}

func (pipeTests) AStepMayReuseItsInput(f *fixture) {
	if !f.runsPipes() {
		return
	}
	e := f.ends(f.parkableStream(), f.stream())
	e.Config.OnFailure, e.Config.CommitInterval = streams.Park, time.Hour
	for run := range 2 {
		store := f.mortalStore()
		e.Config.Store = store
		err := e.run(f.ctx, func(_ context.Context, in *streams.Message) ([]streams.Message, error) {
			body := string(in.Body)
			*in = streams.Message{Body: fmt.Appendf(nil, "%s of run %d", body, run)}
			if body == "4" && run == 0 {
				store.dead.Store(true)
			} else if body == "4" {
				return nil, errHandler
			}
			return []streams.Message{*in}, nil
		})
		f.Equal(run == 0, err != nil, "%v", err)
	}
	f.Equal([]string{"0 of run 0", "1 of run 0", "2 of run 0", "3 of run 0", "4 of run 0"}, bodies(f.stored(e.sink.Stream)))
	f.Equal([]string{"4"}, bodies(f.stored(e.Stream+".parked")))
}

func (pipeTests) ALostSinkStopsThePipeAndParksNothing(f *fixture) {
	if !f.runsPipes() {
		return
	}
	e := f.ends(f.parkableStream(), f.stream())
	e.Config.OnFailure = streams.Park
	err := e.run(f.ctx, func(ctx context.Context, in *streams.Message) ([]streams.Message, error) {
		if in.Offset == 1 {
			return []streams.Message{*in}, f.client.Delete(ctx, e.sink.Stream)
		}
		return nil, nil
	})
	f.ErrorIs(err, streams.ErrStreamNotFound)
	f.False(f.exists(e.Stream + ".parked"))
	f.EqualValues(1, f.checkpoint(e.Stream).Next)
	f.ErrorIs(e.run(f.ctx, fanOut), streams.ErrStreamNotFound)
}

func (pipeTests) RefusesWhatItCannotKeepExact(f *fixture) {
	good := f.ends(f.stream(text("1")), f.stream())
	for _, spoil := range []func(*ends){
		func(e *ends) { e.Config.Name = "" },
		func(e *ends) { e.Config.ManualCommit = true },
		func(e *ends) { e.sink.Config.Name = "mine" },
		func(e *ends) { e.sink.Stream = e.Stream },
	} {
		e := good
		spoil(&e)
		f.ErrorIs(e.run(f.ctx, fanOut), streams.ErrInvalidConfig)
	}
	good.Config.Store = new(basicStore)
	f.ErrorIs(good.run(f.ctx, fanOut), errors.ErrUnsupported)
}
