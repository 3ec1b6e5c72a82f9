package transporttest

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// linkTests call the backend directly.
type linkTests struct{}

// ready repeats a call while the stream is starting, as package streams would.
func (f *fixture) ready(call func() error) {
	f.t.Helper()
	var err error
	f.eventually("the stream is available", func() bool {
		err = call()
		return !errors.Is(err, transport.ErrUnavailable)
	})
	f.NoError(err)
}

// openLink opens a link that is closed when the test ends.
func openLink[C any, L io.Closer](f *fixture, open func(context.Context, C) (L, error), config C) (link L) {
	f.t.Helper()
	f.ready(func() (err error) {
		link, err = open(f.ctx, config)
		return err
	})
	f.t.Cleanup(func() { link.Close() })
	return link
}

func (f *fixture) publisher(config transport.PublisherConfig) transport.Publisher {
	return openLink(f, f.transport.OpenPublisher, config)
}

func (f *fixture) subscribe(config transport.SubscriptionConfig) transport.Subscription {
	return openLink(f, f.transport.Subscribe, config)
}

func fromFirst(stream string) transport.SubscriptionConfig {
	return transport.SubscriptionConfig{Stream: stream, From: transport.Position{Kind: transport.AtFirst}}
}

func (f *fixture) batch(link transport.Publisher, messages ...transport.Message) transport.Batch {
	f.t.Helper()
	batch := link.NewBatch()
	for _, m := range messages {
		f.True(batch.Append(m), "the batch is full")
	}
	return batch
}

// store sends the batches, and waits for exactly that many confirms.
func (f *fixture) store(link transport.Publisher, batches ...transport.Batch) {
	f.t.Helper()
	for _, batch := range batches {
		f.NoError(link.Send(f.ctx, batch))
	}
	confirmed := 0
	for confirmed < len(batches) {
		n, err := link.Confirmed(f.ctx)
		f.NoError(err)
		f.Positive(n)
		confirmed += n
	}
	f.Equal(len(batches), confirmed)
}

// receive returns at least n messages.
func (f *fixture) receive(link transport.Subscription, n int) (messages []*transport.Message) {
	f.t.Helper()
	var d transport.Delivery
	for len(messages) < n {
		f.NoError(link.Next(f.ctx, &d))
		f.NotEmpty(d.Messages)
		for i := range d.Messages {
			messages = append(messages, &d.Messages[i])
		}
	}
	return messages
}

// sequenced is numbered, with each number as the Sequence too.
func sequenced(from, to int) []transport.Message {
	messages := numbered(from, to)
	for i := range messages {
		messages[i].Sequence = uint64(from + i)
	}
	return messages
}

func (linkTests) ConfirmsCountBatches(f *fixture) {
	stream := f.stream()
	link := f.publisher(transport.PublisherConfig{Stream: stream})
	f.store(link, f.batch(link, numbered(0, 3)...), f.batch(link, numbered(3, 4)...), f.batch(link, numbered(4, 9)...))
	_, err := link.Confirmed(f.briefly())
	f.ErrorIs(err, context.DeadlineExceeded)
	f.Equal(numbers(0, 9), bodies(f.receive(f.subscribe(fromFirst(stream)), 9)))
}

func (linkTests) BatchOutlivesItsLink(f *fixture) {
	config := transport.PublisherConfig{Stream: f.stream()}
	old := f.publisher(config)
	batch := f.batch(old, numbered(1, 3)...)
	f.store(old, batch)
	f.NoError(old.Close())
	f.NoError(old.Close())

	link := f.publisher(config)
	f.store(link, batch)
	batch.Reset()
	f.Zero(batch.Size())
	f.True(batch.Append(text("reused")))
	f.Positive(batch.Size())
	f.store(link, batch, f.batch(old, text("made after Close")))
	f.Equal([]string{"1", "2", "1", "2", "reused", "made after Close"}, bodies(f.stored(config.Stream)))
}

func (linkTests) DropThrough(f *fixture) {
	stream := f.stream()
	link := f.publisher(transport.PublisherConfig{Stream: stream, Name: "writer"})
	batch := f.batch(link, sequenced(1, 5)...)
	batch.DropThrough(0)
	batch.DropThrough(2)
	f.store(link, batch)
	f.Equal(numbers(3, 5), bodies(f.stored(stream)))
	batch.DropThrough(4)
	f.Zero(batch.Size())
}

func (linkTests) FullBatchCanBeSent(f *fixture) {
	for _, pack := range []bool{false, true} {
		stream := f.stream()
		link := f.publisher(transport.PublisherConfig{Stream: stream, Pack: pack})
		batch, m, taken := link.NewBatch(), transport.Message{Body: noise(1, 30_000)}, 0
		for ; batch.Append(m); taken++ {
			f.Less(taken, 1000, "a batch must have a limit")
		}
		f.store(link, batch)
		f.Len(f.stored(stream), taken)
	}
}

func (linkTests) CloseEndsBlockedCalls(f *fixture) {
	stream := f.stream()
	publisher, subscription := f.publisher(transport.PublisherConfig{Stream: stream}), f.subscribe(fromFirst(stream))
	confirmed, next := f.block(publisher, subscription)
	f.NoError(publisher.Close())
	f.Error(confirmed())
	f.NoError(subscription.Close())
	f.NoError(subscription.Close())
	f.Error(next())
}

// block starts a call on each of two idle links.
func (f *fixture) block(publisher transport.Publisher, subscription transport.Subscription) (confirmed, next func() error) {
	confirmed = f.start(func() error {
		_, err := publisher.Confirmed(f.t.Context())
		return err
	})
	next = f.start(func() error { return subscription.Next(f.t.Context(), &transport.Delivery{}) })
	time.Sleep(quietTime)
	return confirmed, next
}

func (linkTests) ClosedTransport(f *fixture) {
	stream := f.stream()
	confirmed, next := f.block(f.publisher(transport.PublisherConfig{Stream: stream}), f.subscribe(fromFirst(stream)))
	f.NoError(f.transport.Close())
	f.Error(confirmed())
	f.Error(next())
	f.ErrorIs(f.transport.Declare(f.ctx, transport.Declaration{Name: f.name()}), transport.ErrClosed)
	for call, err := range f.callsOn(f.ctx, stream) {
		f.ErrorIs(err, transport.ErrClosed, call)
	}
}

func (linkTests) TransportClosesOverAFullBuffer(f *fixture) {
	stream := f.stream()
	for range 20 {
		f.publish(stream, streams.Message{Body: make([]byte, 10_000)})
	}
	config := fromFirst(stream)
	config.BufferBytes = 30_000
	f.subscribe(config)
	time.Sleep(quietTime)
	f.NoError(f.start(f.transport.Close)())
}

func (linkTests) EndedContext(f *fixture) {
	stream := f.stream(text("a"))
	f.ErrorIs(f.transport.Declare(f.cancelled(), transport.Declaration{Name: f.name()}), context.Canceled)
	for call, err := range f.callsOn(f.cancelled(), stream) {
		f.ErrorIs(err, context.Canceled, call)
	}
	f.Equal([]string{"a"}, bodies(f.stored(stream)))
}

func (linkTests) EndedContextLosesNoDelivery(f *fixture) {
	stream := f.stream(text("old"))
	link := f.subscribe(transport.SubscriptionConfig{Stream: stream})
	f.ErrorIs(link.Next(f.briefly(), &transport.Delivery{}), context.DeadlineExceeded)
	f.publish(stream, numbered(0, 3)...)
	f.Equal(numbers(0, 3), bodies(f.receive(link, 3)))
	oldest, err := link.Oldest(f.ctx)
	f.NoError(err)
	f.Zero(oldest)
}

func (linkTests) UnreadLinkHoldsUpNoOther(f *fixture) {
	const count = 60
	stream := f.stream()
	config := fromFirst(stream)
	config.Owner, config.BufferBytes = "shared", 50_000
	unread, read := f.subscribe(config), f.subscribe(config)
	link := f.publisher(transport.PublisherConfig{Stream: stream, Owner: "shared"})
	for range count {
		f.store(link, f.batch(link, transport.Message{Body: noise(1, 50_000)}))
	}
	f.Len(f.receive(read, count), count)
	f.NoError(read.Close())
	f.Len(f.receive(unread, count), count)
}

func (linkTests) EndAndResolve(f *fixture) {
	stream := f.stream()
	var end transport.End
	findEnd := func() (err error) {
		end, err = f.transport.End(f.ctx, stream)
		return err
	}
	f.ready(findEnd)
	f.Zero(end.Next)
	f.Nil(end.Last)

	f.publishApart(stream, numbered(0, 3)...)
	f.ready(findEnd)
	f.EqualValues(3, end.Next)
	f.Equal(&streams.Message{Stream: stream, Offset: 2, Body: []byte("2")}, end.Last)
	for offset, want := range map[uint64]bool{2: true, 3: false} {
		_, found, err := f.transport.Resolve(f.ctx, stream, transport.Position{Kind: transport.AtOffset, Offset: offset})
		f.NoError(err)
		f.Equal(want, found, "a message from offset %d on", offset)
	}

	now := time.Now().Truncate(time.Second)
	for at, want := range map[transport.Position]uint64{
		{Kind: transport.AtFirst}: 0, {Kind: transport.AtLast}: 2, {Kind: transport.AtTime, Time: now.Add(-time.Hour)}: 0,
	} {
		offset, found, err := f.transport.Resolve(f.ctx, stream, at)
		f.NoError(err)
		f.True(found, "%+v", at)
		f.Equal(want, offset, "%+v", at)
	}
	_, found, err := f.transport.Resolve(f.ctx, stream, transport.Position{Kind: transport.AtTime, Time: now.Add(time.Hour)})
	f.NoError(err)
	f.False(found)
}

func (linkTests) OffsetTracking(f *fixture) {
	if !f.supports(OffsetTracking) {
		return
	}
	stream := f.stream(numbered(0, 5)...)
	f.Implements((*transport.OffsetTracker)(nil), f.transport)
	writer, _ := transport.Find[transport.OffsetTracker](f.transport)
	other, _ := transport.Find[transport.OffsetTracker](f.another().transport)
	for _, want := range []uint64{3, 0, 4} {
		f.NoError(writer.StoreOffset(f.ctx, stream, "reader", want))
		offset, found, err := other.QueryOffset(f.ctx, stream, "reader")
		f.NoError(err)
		f.True(found)
		f.Equal(want, offset)
	}
	_, found, err := other.QueryOffset(f.ctx, stream, "stranger")
	f.NoError(err)
	f.False(found)
	f.ErrorIs(writer.StoreOffset(f.ctx, f.name(), "reader", 1), transport.ErrStreamNotFound)
}

// A backend has either the broker's deduplication or a lock on the name.
func (linkTests) PublisherName(f *fixture) {
	config := transport.PublisherConfig{Stream: f.stream(), Name: "writer"}
	link := f.publisher(config)
	tracker, ok := transport.Find[transport.SequenceTracker](f.transport)
	if !ok {
		other := f.another()
		_, err := other.transport.OpenPublisher(f.briefly(), config)
		f.ErrorIs(err, context.DeadlineExceeded)
		f.NoError(link.Close())
		other.publisher(config)
		return
	}
	f.store(link, f.batch(link, sequenced(1, 4)...), f.batch(link, sequenced(2, 6)...), f.batch(link, text("unnumbered")))
	f.Equal(append(numbers(1, 6), "unnumbered"), bodies(f.stored(config.Stream)))
	for name, want := range map[string]uint64{"writer": 5, "stranger": 0} {
		sequence, err := tracker.LastSequence(f.ctx, config.Stream, name)
		f.NoError(err)
		f.Equal(want, sequence, name)
	}
}
