package transporttest

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/runnel/runnel/streams"
)

type producerTests struct{}

func (f *fixture) sendAll(config streams.ProducerConfig, n int) (stream string) {
	stream = f.stream()
	producer := f.producer(stream, config)
	f.NoError(producer.Flush(f.ctx), "with nothing sent")
	var body []byte // reused, since Send copies
	for i := range n {
		body = strconv.AppendInt(body[:0], int64(i), 10)
		f.NoError(producer.Send(f.ctx, streams.Message{Body: body}))
	}
	f.NoError(producer.Flush(f.ctx))
	f.Equal(streams.ProducerStats{Confirmed: uint64(n)}, producer.Stats())
	f.Equal(numbers(0, n), bodies(f.stored(stream)))
	return stream
}

func (producerTests) SendAndFlush(f *fixture) { f.sendAll(streams.ProducerConfig{}, 3000) }

func (producerTests) SmallBuffer(f *fixture) { f.sendAll(streams.ProducerConfig{BufferBytes: 1}, 50) }

func (producerTests) Pack(f *fixture) {
	stream := f.sendAll(streams.ProducerConfig{Pack: true}, 3000)
	inside := streams.ReaderConfig{From: streams.Offset(1501), Until: streams.Offset(1503)}
	f.Equal(numbers(1501, 1504), bodies(f.read(stream, inside)))
}

func (producerTests) SendNeedsNoFlush(f *fixture) {
	stream := f.stream()
	f.NoError(f.producer(stream, streams.ProducerConfig{}).Send(f.ctx, text("a")))
	f.Equal([]string{"a"}, bodies(f.take(f.reader(stream, streams.ReaderConfig{From: streams.Offset(0)}), 1)))
}

func (producerTests) PublishQueuesAllOrNone(f *fixture) {
	stream := f.stream()
	producer := f.producer(stream, streams.ProducerConfig{})
	f.ErrorIs(producer.Publish(f.ctx, text("valid"), streams.Message{Key: "\x00"}), streams.ErrInvalidMessage)
	f.ErrorIs(producer.Publish(f.cancelled(), text("cancelled")), context.Canceled)
	f.ErrorIs(producer.Send(f.cancelled(), text("cancelled")), context.Canceled)
	f.NoError(producer.Publish(f.ctx))
	f.NoError(producer.Publish(f.ctx, numbered(0, 2)...))
	f.Equal(numbers(0, 2), bodies(f.stored(stream)))
}

func (producerTests) ConcurrentCallersKeepTheirOrder(f *fixture) {
	const callers, each = 8, 100
	stream := f.stream()
	producer := f.producer(stream, streams.ProducerConfig{})
	var results []func() error
	for _, caller := range numbers(0, callers) {
		results = append(results, f.start(func() (err error) {
			for i, m := range numbered(0, each) {
				m.Key = caller
				if i%25 == 24 {
					err = errors.Join(err, producer.Publish(f.ctx, m))
				} else {
					err = errors.Join(err, producer.Send(f.ctx, m))
				}
			}
			return err
		}))
	}
	for _, result := range results {
		f.NoError(result())
	}
	got := groupBodies(f.stored(stream), byKey)
	for _, caller := range numbers(0, callers) {
		f.Equal(numbers(0, each), got[caller])
	}
}

func (producerTests) OnResultComesBeforeFlush(f *fixture) {
	stream := f.stream()
	var results record[streams.Result]
	producer := f.producer(stream, streams.ProducerConfig{OnResult: results.add})
	for _, m := range numbered(0, 500) {
		f.NoError(producer.Send(f.ctx, m))
	}
	f.NoError(producer.Flush(f.ctx))
	total := 0
	for _, result := range results.list() {
		f.NoError(result.Err)
		f.Equal(stream, result.Stream)
		total += result.Messages
	}
	f.Equal(500, total)
}

// A result callback that does not return holds the buffer, as a broker that
// does not confirm would.
func (producerTests) BackPressure(f *fixture) {
	const size, buffer = 1000, 10_000
	stream, held := f.stream(), make(chan struct{})
	release := sync.OnceFunc(func() { close(held) })
	defer release()
	producer := f.producer(stream, streams.ProducerConfig{BufferBytes: buffer, OnResult: func(streams.Result) { <-held }})
	queued := 0
	for ; ; queued++ {
		f.Less(queued, 4*buffer/size, "Send never blocked")
		if err := producer.Send(f.briefly(), streams.Message{Body: noise(1, size)}); err != nil {
			f.ErrorIs(err, context.DeadlineExceeded)
			break
		}
	}
	err := producer.Flush(f.briefly())
	f.ErrorIs(err, context.DeadlineExceeded)
	f.ErrorAs(err, new(*streams.ProducerError))

	release()
	f.NoError(producer.Flush(f.ctx), "an expired context ends only the wait")
	f.Len(f.stored(stream), queued, "an error from Send means not queued")
}

func (producerTests) CloseFlushes(f *fixture) {
	stream := f.stream()
	producer := f.producer(stream, streams.ProducerConfig{})
	for _, m := range numbered(0, 500) {
		f.NoError(producer.Send(f.ctx, m))
	}
	f.NoError(producer.Close())
	f.NoError(producer.Close())
	f.ErrorIs(producer.Send(f.ctx, text("late")), streams.ErrClosed)
	f.ErrorIs(producer.Publish(f.ctx, text("late")), streams.ErrClosed)
	f.Equal(numbers(0, 500), bodies(f.stored(stream)))
}

func (producerTests) RefusesInvalidSettings(f *fixture) {
	stream := f.stream()
	for _, config := range []streams.ProducerConfig{
		{BufferBytes: -1}, {Compression: 99}, {Bundle: true, Compression: 99}, {Name: "nul\x00"},
	} {
		_, err := f.client.NewProducer(f.ctx, stream, config)
		f.ErrorIs(err, streams.ErrInvalidConfig, "%+v", config)
	}
}

func (producerTests) StreamDeleted(f *fixture) {
	stream := f.stream()
	producer := f.producer(stream, streams.ProducerConfig{})
	f.NoError(producer.Publish(f.ctx, numbered(0, 3)...))
	f.NoError(f.another().client.Delete(f.ctx, stream))

	// A broker answers the delete a moment before the stream stops confirming.
	confirmed := 3
	f.eventually("the producer fails", func() bool {
		if err := producer.Publish(f.ctx, text("lost")); err != nil {
			f.ErrorIs(err, streams.ErrStreamNotFound)
			return true
		}
		confirmed++
		f.Less(confirmed, 500, "messages are dropped in silence")
		return false
	})
	var failure *streams.ProducerError
	f.ErrorAs(producer.Flush(f.ctx), &failure)
	f.ErrorIs(failure, streams.ErrStreamNotFound)
	f.True(failure.Stopped)
	f.EqualValues(confirmed, failure.Confirmed)
	f.LessOrEqual(failure.Unknown+failure.Unsent, uint64(1))
	f.ErrorIs(producer.Send(f.ctx, text("later")), failure)
	f.False(f.exists(stream))
}
