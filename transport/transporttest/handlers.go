package transporttest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel/runnel/streams"
)

type handlerTests struct{}

var errHandler = errors.New("the handler's failure")

// parkableStream returns a stream with the numbers below 5, whose readers may park
// and reject.
func (f *fixture) parkableStream() string {
	stream := f.stream(numbered(0, 5)...)
	f.toDelete[stream+".parked"], f.toDelete[stream+".dlq"] = true, true
	return stream
}

// runBatches runs a reader to its end, and returns every batch that was offered.
func (f *fixture) runBatches(reader *streams.Reader, limits streams.BatchConfig, steps ...handler) (batches [][]string, err error) {
	err = reader.RunBatches(f.ctx, limits, func(ctx context.Context, batch []*streams.Message) (err error) {
		batches = append(batches, bodies(batch))
		for _, step := range steps {
			for _, m := range batch {
				err = errors.Join(err, step(ctx, m))
			}
		}
		return err
	})
	return batches, err
}

func (handlerTests) ErrorStopsBeforeTheMessage(f *fixture) {
	stream := f.stream(numbered(0, 5)...)
	run := f.follow(f.reader(stream, whole(named())), failAt("2", errHandler))
	f.Equal(&streams.HandlerError{Stream: stream, Offset: 2, Err: errHandler}, f.handlerError(run.result()))
	f.Equal(numbers(0, 2), run.bodies())
	f.Equal(numbers(2, 3), bodies(f.take(run.Reader, 1)))
	f.NoError(run.Close())
	f.Equal(numbers(2, 5), f.resume(stream))
}

func (f *fixture) handlerError(err error) (failure *streams.HandlerError) {
	f.t.Helper()
	f.ErrorAs(err, &failure)
	return failure
}

func (handlerTests) PanicIsAnError(f *fixture) {
	reader := f.reader(f.stream(numbered(0, 3)...), whole(streams.ReaderConfig{}))
	err := reader.Run(f.ctx, func(context.Context, *streams.Message) error { panic("in the handler") })
	var panicked *streams.PanicError
	f.ErrorAs(f.handlerError(err), &panicked)
	f.Equal("in the handler", panicked.Value)
	f.Contains(string(panicked.Stack), "PanicIsAnError")
	f.Equal(numbers(0, 3), bodies(f.drain(reader)))
}

func (handlerTests) RetriesInPlace(f *fixture) {
	const delay = 10 * time.Millisecond
	stream := f.stream(numbered(0, 4)...)
	var (
		calls []string
		times []time.Time
	)
	err := f.reader(stream, whole(streams.ReaderConfig{Retries: 2, RetryDelay: delay})).Run(f.ctx, func(_ context.Context, m *streams.Message) error {
		body := string(m.Body)
		calls, times = append(calls, body), append(times, time.Now())
		if body == "0" && len(calls) < 3 || body == "2" {
			return errHandler
		}
		return nil
	})
	f.EqualValues(2, f.handlerError(err).Offset)
	f.Equal([]string{"0", "0", "0", "1", "2", "2", "2"}, calls)
	f.GreaterOrEqual(times[2].Sub(times[1]), 2*delay, "the delay doubles")
	f.Len(f.stored(stream), 4)
}

func (handlerTests) ParkAndReject(f *fixture) {
	stream, full := f.parkableStream(), fullMessage()
	f.publish(stream, full)
	config := whole(named())
	config.Retries, config.RetryDelay = 1, time.Hour // Park and Reject are not retried
	run := f.follow(f.reader(stream, config), failAt("1", streams.Park(errHandler)), failAt("3", streams.Park(errHandler)),
		failAt(string(full.Body), streams.Reject(errHandler)))
	f.NoError(run.result())
	f.Equal([]string{"0", "2", "4"}, run.bodies())
	f.Equal([]string{"1", "3"}, bodies(f.stored(stream+".parked")))

	full.Stream = stream + ".dlq"
	full.Headers[streams.SourceStreamHeader], full.Headers[streams.SourceOffsetHeader] = stream, int64(5)
	full.Headers[streams.SourceReaderHeader], full.Headers[streams.CauseHeader] = readerName, errHandler.Error()
	f.Equal([]*streams.Message{&full}, f.stored(full.Stream))

	f.NoError(run.Close())
	f.Empty(f.resume(stream))
	f.Len(f.stored(stream), 6, "the source must never grow")
}

func (handlerTests) OnFailure(f *fixture) {
	stream := f.parkableStream()
	run := func(decide func(error) error) *follower {
		config := streams.ReaderConfig{Retries: 1, RetryDelay: time.Millisecond, OnFailure: decide}
		return f.follow(f.reader(stream, whole(config)), failAt("2", errHandler))
	}
	for _, decide := range []func(error) error{func(error) error { return nil }, streams.Park, streams.Reject} {
		passing := run(decide)
		f.NoError(passing.result())
		f.Equal([]string{"0", "1", "3", "4"}, passing.bodies())
	}
	stopping := run(func(err error) error { return err })
	f.ErrorIs(stopping.result(), errHandler)
	f.Equal(numbers(0, 2), stopping.bodies())

	f.Equal([]string{"2"}, bodies(f.stored(stream+".parked")))
	f.Equal([]string{"2"}, bodies(f.stored(stream+".dlq")))
	f.Len(f.stored(stream), 5, "the source must never grow")
}

func (handlerTests) BatchLimits(f *fixture) {
	stream := f.stream()
	f.publishApart(stream, numbered(0, 10)...)
	for limits, size := range map[streams.BatchConfig]int{
		{MaxMessages: 4, MaxWait: time.Hour}: 4,
		{MaxBytes: 3, MaxWait: time.Hour}:    3,
		{MaxWait: time.Hour}:                 10,
	} {
		batches, err := f.runBatches(f.reader(stream, whole(streams.ReaderConfig{ReuseBuffers: true})), limits)
		f.NoError(err)
		f.Equal(slices.Collect(slices.Chunk(numbers(0, 10), size)), batches, "%+v", limits)
	}
}

func (handlerTests) BatchWaitEnds(f *fixture) {
	stream := f.stream(text("alone"))
	for _, wait := range []time.Duration{0, quietTime} {
		batches, err := f.runBatches(f.reader(stream, following()), streams.BatchConfig{MaxWait: wait}, failAt("alone", errHandler))
		f.ErrorIs(err, errHandler)
		f.Equal([][]string{{"alone"}}, batches)
	}
}

func (handlerTests) BatchFailsAsAWhole(f *fixture) {
	stream, limits := f.parkableStream(), streams.BatchConfig{MaxMessages: 2, MaxWait: time.Hour}
	config := whole(named())
	config.Retries, config.RetryDelay = 1, time.Millisecond
	reader := f.reader(stream, config)
	batches, err := f.runBatches(reader, limits, failAt("3", errHandler))
	f.EqualValues(2, f.handlerError(err).Offset)
	f.Equal([][]string{{"0", "1"}, {"2", "3"}, {"2", "3"}}, batches)
	f.NoError(reader.Close())

	batches, err = f.runBatches(f.reader(stream, config), limits, failAt("3", streams.Park(errHandler)))
	f.NoError(err)
	f.Equal([][]string{{"2", "3"}, {"4"}}, batches)
	f.Equal(numbers(2, 4), bodies(f.stored(stream+".parked")))
}
