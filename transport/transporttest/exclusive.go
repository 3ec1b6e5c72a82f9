package transporttest

import (
	"context"
	"errors"

	"github.com/runnel/runnel/streams"
)

type exclusiveTests struct{}

func exclusive() streams.ProducerConfig {
	return streams.ProducerConfig{Name: "writer", Exclusive: true}
}

// elects reports whether the backend can lock a name, and checks that it otherwise refuses.
func (f *fixture) elects() bool {
	if f.lacks(SingleActive) {
		_, err := f.client.NewProducer(f.ctx, f.stream(), exclusive())
		f.ErrorIs(err, errors.ErrUnsupported)
	}
	return !f.lacks(SingleActive)
}

func (exclusiveTests) NeedsAName(f *fixture) {
	_, err := f.client.NewProducer(f.ctx, f.stream(), streams.ProducerConfig{Exclusive: true, Deduplicate: true})
	f.ErrorIs(err, streams.ErrInvalidConfig)
}

func (exclusiveTests) WaitsForTheHolder(f *fixture) {
	if !f.elects() {
		return
	}
	for _, crashes := range []bool{false, true} {
		stream, holding := f.stream(), f.another()
		holder := holding.producer(stream, exclusive())
		_, err := f.client.NewProducer(f.briefly(), stream, exclusive())
		f.ErrorIs(err, context.DeadlineExceeded)

		var next *streams.Producer
		opened := f.start(func() (err error) {
			next, err = f.client.NewProducer(f.ctx, stream, exclusive())
			return err
		})
		f.NoError(holder.Publish(f.ctx, sequenced(1, 101)...), "those who wait do not disturb the holder")
		if crashes {
			f.NoError(holding.transport.Close())
		} else {
			f.NoError(holder.Close())
		}
		f.NoError(opened())
		f.EqualValues(100, next.LastSequence())
		f.NoError(next.Publish(f.ctx, sequenced(90, 111)...))
		f.NoError(next.Close())
		f.Equal(numbers(1, 111), bodies(f.stored(stream)))
	}
}

func (exclusiveTests) OpeningASuperStreamTogetherDoesNotDeadlock(f *fixture) {
	if !f.elects() {
		return
	}
	stream := f.declare(streams.StreamConfig{Partitions: 4, MaxBytes: 1 << 30})
	f.NoError(f.producer(stream, exclusive()).Close())
	var results []func() error
	for range 3 {
		client := f.another().client
		results = append(results, f.start(func() error {
			producer, err := client.NewProducer(f.ctx, stream, exclusive())
			if err != nil {
				return err
			}
			return producer.Close()
		}))
	}
	for _, result := range results {
		f.NoError(result())
	}
}
