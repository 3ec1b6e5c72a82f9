package transporttest

import (
	"context"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

type fencingTests struct{}

func (fencingTests) AnOldReaderCannotMoveTheCheckpointBack(f *fixture) {
	stream, config := f.stream(numbered(0, 10)...), whole(named())
	config.CommitInterval = time.Hour
	old := f.another().reader(stream, config)
	f.take(old, 4)
	f.Equal(numbers(0, 10), f.resume(stream))
	f.ErrorIs(old.Close(), streams.ErrFenced)
	f.EqualValues(10, f.checkpoint(stream).Next)
	if server, err := offsets.NewServer(f.transport); err == nil {
		tracked, err := server.Load(f.ctx, offsets.Key{Stream: stream, Reader: config.Name})
		f.NoError(err)
		f.EqualValues(10, tracked.Next, "nor its copy in the broker's tracking")
	}

	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.Offset(2)))
	f.Equal(numbers(2, 10), f.resume(stream), "a rewind still works")
}

func (fencingTests) TheNewerOfTwoReadersGoesOn(f *fixture) {
	stream := f.stream(numbered(0, 10)...)
	old := f.another().reader(stream, whole(named()))
	f.take(old, 4)
	successor := f.reader(stream, whole(named()))
	f.ErrorIs(old.Close(), streams.ErrFenced)
	f.Equal(numbers(0, 10), bodies(f.drain(successor)))
}

func (fencingTests) AFencedCommitStopsTheReader(f *fixture) {
	stream, config := f.stream(text("a")), named()
	config.ManualCommit = true
	old := f.another().reader(stream, config)
	f.resume(stream)
	f.ErrorIs(old.Run(f.ctx, func(ctx context.Context, m *streams.Message) error {
		_ = old.Commit(ctx, m)
		return nil
	}), streams.ErrFenced)
}

func (fencingTests) AClaimFencesBeforeTheCheckpointMoves(f *fixture) {
	stream := f.stream(numbered(0, 3)...)
	f.resume(stream)
	key := offsets.Key{Stream: stream, Reader: named().Name}
	old, successor := offsets.NewStream(f.another().transport).Fencing(), offsets.NewStream(f.transport).Fencing()
	var from offsets.Checkpoint
	for _, store := range []offsets.Claimer{old, successor} {
		var err error
		from, err = store.Claim(f.ctx, key)
		f.NoError(err)
	}
	f.ErrorIs(old.Swap(f.ctx, offsets.Move{Key: key, From: &from, To: offsets.Checkpoint{Next: 7}}), streams.ErrFenced)
	f.Equal(from, f.checkpoint(stream))
	f.NoError(successor.Swap(f.ctx, offsets.Move{Key: key, From: &from, To: offsets.Checkpoint{Next: 8}}))
	f.EqualValues(8, f.checkpoint(stream).Next)
}

func (fencingTests) AFencedMemberStandsByAndLoadsTheCheckpointAgain(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	stream, config := f.stream(numbered(0, 5)...), named()
	config.From, config.SingleActive, config.CommitEvery = streams.First(), true, 1
	run := f.follow(f.reader(stream, config))
	f.eventually("all is saved", func() bool { return len(run.bodies()) == 5 && f.checkpoint(stream).Next == 5 })
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(stream), streams.Offset(3)))
	f.publish(stream, numbered(5, 6)...)
	f.Equal(append(numbers(0, 6), numbers(3, 6)...), run.await(9))
	f.ErrorIs(run.Stats(f.ctx).LastError, streams.ErrFenced)
	run.stop()
}
