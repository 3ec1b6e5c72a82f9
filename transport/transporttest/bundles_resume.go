package transporttest

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// These tests stop a reader in the middle of a bundle.

func (bundleTests) ResumesAtEveryMessage(f *fixture) {
	stream, want := f.mixed()
	for _, body := range want[:len(want)-1] {
		reader := f.reader(stream, named())
		f.Equal(body, string(f.take(reader, 2)[0].Body))
		f.NoError(reader.Close())
		if body == "5" {
			got := f.checkpoint(stream)
			f.Equal(offsets.Checkpoint{Next: 2, Passed: 3, Index: 2, Fingerprint: got.Fingerprint}, got, "held at the split message")
		}
	}
	f.EqualValues(1, f.place(stream).Lag)
	f.Equal(want[len(want)-1:], f.resume(stream))
	f.Zero(f.checkpoint(stream).Index)
	f.Empty(f.resume(stream))
}

func (bundleTests) ResumesBehindAnIncompleteMessage(f *fixture) {
	split := parts("ab")
	stream := f.lay(f.stream(), split[0])
	f.publishWith(stream, bundling(), numbered(0, 4)...)
	f.publishWith(stream, bundling(), numbered(4, 8)...)
	f.stopAt(stream, named(), 7)
	f.lay(stream, split[1])
	f.Equal([]string{"6", "7", "ab"}, f.resume(stream))
}

func (bundleTests) CheckpointByCount(f *fixture) {
	stream, gate := f.bundled(2000), f.gateAt(bodyIs("1450"))
	config := named()
	config.CommitEvery = 700
	f.follow(f.reader(stream, config), gate.hold)
	f.await(gate.reached, "two saves are due")
	got := f.checkpoint(stream)
	f.Equal(place{0, 1400}, place{got.Next, got.Index})
	gate.open()
}

func (bundleTests) Commit(f *fixture) {
	stream, config := f.bundled(600, 600), whole(named())
	config.ManualCommit = true
	handled := 0
	for _, last := range []int{3, 599, 1100, 1199} {
		reader := f.reader(stream, config)
		got, err := f.collect(reader)
		f.NoError(err)
		f.Equal(numbers(handled, 1200), bodies(got))
		f.ErrorIs(reader.Commit(f.ctx, &streams.Message{Stream: stream, Offset: 1, Index: 600}), streams.ErrInvalidConfig)
		f.NoError(reader.Commit(f.ctx, got[last-handled]))
		f.NoError(reader.Commit(f.ctx, got[0]), "an earlier message changes nothing")
		f.NoError(reader.Close())
		handled = last + 1
	}
	f.Empty(f.resume(stream))
}

func (bundleTests) CommitHandlesTheMessageBeforeABreak(f *fixture) {
	reader := f.reader(f.bundled(6), whole(named()))
	f.NoError(reader.Commit(f.ctx, f.take(reader, 3)[2]))
	f.Equal(numbers(3, 6), bodies(f.drain(reader)))
}

// basicStore has a column for each basic field, and compares whole
// checkpoints.
type basicStore struct{ offsets.Memory }

func (s *basicStore) Save(ctx context.Context, key offsets.Key, checkpoint offsets.Checkpoint) error {
	return s.Memory.Save(ctx, key, basicsOf(checkpoint))
}

func basicsOf(c offsets.Checkpoint) offsets.Checkpoint {
	return offsets.Checkpoint{Next: c.Next, Fingerprint: c.Fingerprint, Passed: c.Passed, Since: c.Since}
}

func (s *basicStore) Swap(ctx context.Context, move offsets.Move) error {
	move.To = basicsOf(move.To)
	return s.Memory.Swap(ctx, move)
}

func (bundleTests) CommitWith(f *fixture) {
	stream, want := f.mixed()
	for _, store := range []interface {
		offsets.Store
		offsets.Swapper
	}{&offsets.Memory{}, &basicStore{}} {
		config := whole(named())
		config.Store, config.ManualCommit = store, true
		for next := 0; next < len(want); next += 2 {
			reader := f.reader(stream, config)
			got, err := f.collect(reader)
			f.NoError(err)
			f.Equal(want[next:], bodies(got), "in a %T", store)
			f.NoError(reader.CommitWith(f.ctx, got[0], store.Swap))
			f.NoError(reader.CommitWith(f.ctx, got[1], store.Swap))
			f.ErrorIs(reader.CommitWith(f.ctx, got[1], store.Swap), streams.ErrFenced, "it would be applied twice")
			f.NoError(reader.Close())
		}
	}
}

func (bundleTests) StoreThatDropsTheIndex(f *fixture) {
	stream, config := f.bundled(3, 10), whole(named())
	config.Store, config.CommitEvery = &basicStore{}, 2
	f.stopAt(stream, config, 10)
	f.Equal(numbers(9, 13), bodies(f.read(stream, config)))

	ref := refTo(stream)
	ref.Store = config.Store
	f.NoError(f.client.SetCheckpoint(f.ctx, ref, streams.Tail(5)))
	f.Equal(numbers(8, 13), bodies(f.read(stream, config)))
}

func (bundleTests) ServerSideStoreRepeatsTheBundle(f *fixture) {
	if !f.supports(OffsetTracking) {
		return
	}
	server, err := offsets.NewServer(f.transport)
	f.NoError(err)
	stream, config := f.bundled(3, 5), whole(named())
	config.Store = server
	f.stopAt(stream, config, 6)
	f.Equal(numbers(3, 8), bodies(f.read(stream, config)))
}

func (bundleTests) FailedHandler(f *fixture) {
	stream := f.bundled(3, 7)
	run := f.follow(f.reader(stream, whole(named())), failAt("5", errHandler))
	f.Equal(&streams.HandlerError{Stream: stream, Offset: 1, Index: 2, Err: errHandler}, f.handlerError(run.result()))
	f.Equal(numbers(5, 6), bodies(f.take(run.Reader, 1)))

	batches, err := f.runBatches(run.Reader, streams.BatchConfig{MaxMessages: 2, MaxWait: time.Hour}, failAt("8", errHandler))
	f.Equal([][]string{{"5", "6"}, {"7", "8"}}, batches)
	f.Equal(4, f.handlerError(err).Index)
	f.NoError(run.Close())
	f.Equal(numbers(7, 10), f.resume(stream))
}

func (bundleTests) HandOver(f *fixture) {
	if !f.supports(SingleActive) {
		return
	}
	g, gate := &group{f: f, stream: f.bundled(3, 1000, 3)}, f.gateAt(bodyIs("700"))
	failing := g.join("failing", gate.hold, failAt("700", errHandler))
	f.await(gate.reached, "the first member is active")
	standby := g.join("standby")
	gate.open()
	f.ErrorIs(failing.result(), errHandler)
	f.Equal(numbers(700, 1006), standby.await(306))
}

// flaky breaks each subscription after the first message from its start on.
type flaky struct {
	transport.Transport
	breaks *atomic.Int64
}

func (t flaky) Unwrap() transport.Transport { return t.Transport }

func (t flaky) Subscribe(ctx context.Context, config transport.SubscriptionConfig) (transport.Subscription, error) {
	link, err := t.Transport.Subscribe(ctx, config)
	if err != nil || config.Observer == nil { // only a reader's own link has one
		return link, err
	}
	return &flakyLink{Subscription: link, from: config.From.Offset, breaks: t.breaks}, nil
}

type flakyLink struct {
	transport.Subscription
	from   uint64
	breaks *atomic.Int64
	used   bool
}

func (l *flakyLink) Next(ctx context.Context, d *transport.Delivery) error {
	if l.used {
		l.breaks.Add(1)
		return fmt.Errorf("%w: the test broke the link", transport.ErrUnavailable)
	}
	err := l.Subscription.Next(ctx, d)
	if first := slices.IndexFunc(d.Messages, func(m transport.Message) bool { return m.Offset >= l.from }); err == nil && first >= 0 {
		l.used, d.Messages = true, d.Messages[:first+1]
	}
	return err
}

func (bundleTests) Reconnect(f *fixture) {
	stream, want := f.mixed()
	f.stopAt(stream, named(), 7)
	backend := flaky{f.config.Open(f.t), new(atomic.Int64)}
	breaking := *f
	breaking.client = streams.New(backend, f.logger())
	defer breaking.client.Close()
	f.Equal(want[6:], breaking.resume(stream))
	f.GreaterOrEqual(backend.breaks.Load(), int64(6))
}

func (bundleTests) RecreatedStream(f *fixture) {
	stopped, moved := f.bundled(5), f.bundled(5)
	f.stopAt(stopped, named(), 3)
	f.deleteStateLater("checkpoint", moved, readerName)
	f.NoError(f.client.SetCheckpoint(f.ctx, refTo(moved), streams.Tail(2)))
	for _, stream := range []string{stopped, moved} {
		f.recreate(stream)
		f.publishWith(stream, bundling(), numbered(5, 10)...)
		f.failsWith(streams.ErrRecreated, stream, named())
	}
}

func (bundleTests) ExpiredBundle(f *fixture) {
	stream := f.shortStream()
	f.publishWith(stream, bundling(), numbered(0, 5)...)
	f.stopAt(stream, named(), 3)
	f.overflow(stream, 0)
	f.publishWith(stream, bundling(), numbered(5, 10)...)
	f.failsWith(streams.ErrExpired, stream, named())

	config := whole(named())
	config.SkipExpired = true
	got := f.read(stream, config)
	f.Greater(len(got), 5)
	f.Equal(numbers(5, 10), bodies(got[len(got)-5:]), "the index does not apply to another bundle")
	f.Empty(f.resume(stream))
}
