package transporttest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/streams"
)

type failureTests struct{}

// failSingly returns a batch handler that notes its batches, and fails some of their messages.
func failSingly(batches *[][]string, failures map[string]error) func(context.Context, []*streams.Message) error {
	return func(_ context.Context, batch []*streams.Message) (err error) {
		*batches = append(*batches, bodies(batch))
		for _, m := range batch {
			err = errors.Join(err, streams.FailMessage(m, failures[string(m.Body)]))
		}
		return err
	}
}

func allFive() streams.BatchConfig { return streams.BatchConfig{MaxMessages: 5, MaxWait: time.Hour} }

func (failureTests) ABatchFailsSingleMessages(f *fixture) {
	stream, config := f.parkableStream(), whole(named())
	config.Retries, config.RetryDelay = 1, time.Millisecond
	var batches [][]string
	reader := f.reader(stream, config)
	err := reader.RunBatches(f.ctx, allFive(), failSingly(&batches, map[string]error{
		"0": streams.Park(errHandler), "1": errHandler, "3": errHandler,
	}))
	f.Equal(&streams.HandlerError{Stream: stream, Offset: 1, Err: errHandler}, f.handlerError(err))
	f.Equal([][]string{numbers(0, 5), {"1", "3"}}, batches)
	f.Equal([]string{"0"}, bodies(f.stored(stream+".parked")))
	f.NoError(reader.Close())
	f.Equal([]string{"1", "3"}, f.resume(stream))
}

func (failureTests) ACommitCoversNoLaterMessageOfABatch(f *fixture) {
	stream, config := f.parkableStream(), whole(named())
	config.ManualCommit = true
	reader := f.reader(stream, config)
	var first *streams.Message
	f.ErrorIs(reader.RunBatches(f.ctx, allFive(), func(_ context.Context, batch []*streams.Message) error {
		first = batch[0]
		return streams.FailMessage(batch[2], errHandler)
	}), errHandler)
	f.NoError(reader.Commit(f.ctx, first))
	f.NoError(reader.Close())
	f.Equal(numbers(1, 5), f.resume(stream))
}

func (failureTests) AnotherErrorFailsTheWholeBatch(f *fixture) {
	stream := f.parkableStream()
	for _, result := range []func(batch []*streams.Message) error{
		func(batch []*streams.Message) error {
			return errors.Join(streams.FailMessage(batch[1], streams.Park(nil)), errHandler)
		},
		func(batch []*streams.Message) error { return streams.FailMessage(batch[1].Clone(), errHandler) },
	} {
		reader := f.reader(stream, whole(streams.ReaderConfig{}))
		err := reader.RunBatches(f.ctx, allFive(), func(_ context.Context, batch []*streams.Message) error { return result(batch) })
		f.ErrorIs(err, errHandler)
		f.Equal(numbers(0, 5), bodies(f.drain(reader)))
	}
	f.False(f.exists(stream + ".parked"))
}

func (failureTests) ThePolicySeesEachMessage(f *fixture) {
	stream, config := f.parkableStream(), whole(named())
	config.OnMessageFailure = func(_ context.Context, m *streams.Message, err error) error {
		return map[string]error{"1": streams.Park(err), "2": streams.Reject(err), "3": err}[string(m.Body)]
	}
	reader := f.reader(stream, config)
	_, err := f.runBatches(reader, allFive(), failAt("0", errHandler))
	f.EqualValues(3, f.handlerError(err).Offset)
	f.Equal([]string{"1"}, bodies(f.stored(stream+".parked")))
	f.Equal([]string{"2"}, bodies(f.stored(stream+".dlq")))
	f.Equal([]string{"3", "4"}, bodies(f.drain(reader)))
}

func (failureTests) DeadLettersGetTheirRetention(f *fixture) {
	stream, config := f.parkableStream(), whole(streams.ReaderConfig{OnFailure: streams.Reject})
	f.runAll(stream, config, failAt("1", errHandler))
	f.Zero(f.warnings("no retention limit"))

	config.DeadLetters = streams.StreamConfig{MaxAge: time.Hour, SegmentBytes: 1 << 20}
	f.runAll(stream, config, failAt("1", errHandler), failAt("2", streams.Park(errHandler)))
	f.NoError(f.client.Declare(f.ctx, stream+".parked", config.DeadLetters))
	f.Len(f.stored(stream+".dlq"), 2)
	f.Equal(1, f.warnings("exists with other settings"))
}

func (f *fixture) parkedOf(stream string) streams.ReaderConfig {
	f.toDelete[sidename.For("checkpoint", stream+".parked", readerName)] = true
	return streams.ReaderConfig{Name: readerName, Parked: true}
}

func (failureTests) ParkedMessagesAreHandledAgainOnce(f *fixture) {
	stream := f.parkableStream()
	replay, park := f.parkedOf(stream), streams.Park(errHandler)
	f.Empty(f.runAll(stream, replay), "nothing is parked yet")

	other := whole(named())
	other.Name = "other"
	f.runAll(stream, other, failAt("0", park))
	for range 2 { // as after a crash before the checkpoint
		f.runAll(stream, whole(named()), failAt("1", park), failAt("3", park))
		f.NoError(f.client.DeleteCheckpoint(f.ctx, refTo(stream)))
	}
	f.Equal([]string{"1"}, bodies(f.runAll(stream, replay, failAt("3", park))))
	again := f.runAll(stream, replay)
	f.Equal([]string{"3"}, bodies(again))
	f.Equal(map[string]any{
		streams.SourceStreamHeader: stream, streams.SourceOffsetHeader: int64(3), streams.SourceReaderHeader: readerName,
		streams.CauseHeader: errHandler.Error(), streams.ReplaysHeader: int64(1),
	}, again[0].Headers)
	f.Empty(f.runAll(stream, replay))
	f.Len(f.stored(stream), 5, "the source must never grow")
}

func (failureTests) ParkedWorksWithTheOrdinaryReadersSettings(f *fixture) {
	stream := f.parkableStream()
	f.runAll(stream, whole(named()), failAt("1", streams.Park(errHandler)))
	replay := f.parkedOf(stream)
	replay.From, replay.Partitions = streams.Next(), []string{stream}
	_, err := f.openReader(stream, replay)
	f.ErrorContains(err, "Parked does not go with Partitions")
	replay.Partitions = nil
	f.Equal([]string{"1"}, bodies(f.runAll(stream, replay)))
}

func (failureTests) ARetriedHandlerRepeatsItsOwnSequences(f *fixture) {
	source, sink := f.parkableStream(), f.stream()
	producer, calls := f.producer(sink, writer()), map[uint64]int{}
	config := whole(streams.ReaderConfig{Retries: 1, RetryDelay: time.Millisecond})
	forward := func(ctx context.Context, m *streams.Message) error {
		calls[m.Offset]++
		for n := range uint64(2) {
			if err := producer.Publish(ctx, streams.Message{Body: fmt.Appendf(nil, "%s.%d", m.Body, n), Sequence: 10*m.Offset + n + 1}); err != nil {
				return err
			}
			if m.Offset == 1 && calls[1] == 1 || m.Offset == 2 && calls[2] <= 2 {
				return errHandler
			}
		}
		if m.Offset == 3 { // no call has sent this one
			return producer.Send(ctx, streams.Message{Sequence: 5})
		}
		return nil
	}
	reader := f.reader(source, config)
	f.ErrorIs(reader.Run(f.ctx, forward), errHandler)
	f.ErrorIs(reader.Run(f.ctx, forward), streams.ErrSequence)
	f.Equal([]string{"0.0", "0.1", "1.0", "1.1", "2.0", "2.1", "3.0", "3.1"}, bodies(f.stored(sink)))
	f.ErrorIs(producer.Send(f.ctx, streams.Message{Sequence: 1}), streams.ErrSequence, "outside a retry")
}
