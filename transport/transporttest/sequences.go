package transporttest

import (
	"github.com/runnel/runnel/dedup"
	"github.com/runnel/runnel/streams"
)

type sequenceTests struct{}

func writer() streams.ProducerConfig { return streams.ProducerConfig{Name: "writer"} }

func (sequenceTests) RestartSkipsWhatIsStored(f *fixture) {
	stream, config := f.stream(), writer()
	var results record[streams.Result]
	config.OnResult = results.add
	first := f.producer(stream, config)
	f.Zero(first.LastSequence())
	f.NoError(first.Publish(f.ctx, sequenced(1, 6)...))
	f.EqualValues(5, first.LastSequence())
	f.EqualValues(5, results.list()[len(results.list())-1].Sequence)
	f.NoError(first.Close())

	second := f.another().producer(stream, writer())
	f.EqualValues(5, second.LastSequence())
	f.NoError(second.Publish(f.ctx, sequenced(1, 3)...))
	f.NoError(second.Publish(f.ctx, sequenced(3, 9)...))
	f.Equal(streams.ProducerStats{Confirmed: 3, Skipped: 5}, second.Stats())
	got := f.stored(stream)
	f.Equal(numbers(1, 9), bodies(got))
	for i, m := range got {
		f.Equal("writer", m.Producer)
		f.EqualValues(i+1, m.Sequence)
	}
}

func (sequenceTests) RestartAfterACrash(f *fixture) {
	stream := f.stream()
	f.publishWith(stream, writer(), sequenced(1, 3)...)
	crashing := f.another()
	f.NoError(crashing.producer(stream, writer()).Publish(f.ctx, sequenced(3, 6)...))
	f.NoError(crashing.transport.Close()) // before the producer can record how far it got
	f.publish(stream, numbered(0, 500)...)
	f.EqualValues(5, f.another().producer(stream, writer()).LastSequence())
}

func (sequenceTests) CanBeLookedUpBesideTheProducer(f *fixture) {
	stream := f.stream()
	last := func() uint64 {
		sequence, err := dedup.LastSequence(f.ctx, f.transport, stream, writer().Name)
		f.NoError(err)
		return sequence
	}
	f.Zero(last())
	producer := f.another().producer(stream, writer())
	f.NoError(producer.Publish(f.ctx, sequenced(1, 6)...))
	f.publish(stream, numbered(0, 100)...)
	f.EqualValues(5, last())
	f.NoError(producer.Close())
	f.EqualValues(5, last())
}

func (sequenceTests) MustRise(f *fixture) {
	stream := f.stream()
	producer := f.producer(stream, writer())
	f.ErrorIs(producer.Send(f.ctx, text("unnumbered")), streams.ErrSequence)
	f.NoError(producer.Publish(f.ctx, sequenced(10, 11)...))
	for _, m := range sequenced(9, 11) {
		f.ErrorIs(producer.Send(f.ctx, m), streams.ErrSequence)
	}
	f.ErrorIs(producer.Publish(f.ctx, append(sequenced(30, 32), sequenced(31, 32)...)...), streams.ErrSequence)
	f.NoError(producer.Publish(f.ctx, sequenced(20, 21)...))
	f.Equal([]string{"10", "20"}, bodies(f.stored(stream)))
}

func (sequenceTests) NamesAreIndependent(f *fixture) {
	stream := f.stream()
	one, other := f.producer(stream, writer()), f.producer(stream, streams.ProducerConfig{Name: "other"})
	f.NoError(one.Publish(f.ctx, sequenced(1, 4)...))
	f.NoError(other.Publish(f.ctx, sequenced(1, 3)...))
	f.Equal([]string{"1", "2", "3", "1", "2"}, bodies(f.stored(stream)))
}

func (sequenceTests) RecreatedStreamStartsOver(f *fixture) {
	for _, foreign := range []int{0, 10} {
		stream := f.stream()
		f.publishWith(stream, writer(), sequenced(1, 6)...)
		f.recreate(stream)
		f.publish(stream, numbered(100, 100+foreign)...)
		producer := f.producer(stream, writer())
		f.Zero(producer.LastSequence())
		f.NoError(producer.Publish(f.ctx, sequenced(1, 3)...))
		f.Equal(numbers(1, 3), bodies(f.stored(stream))[foreign:])
	}
}

func (sequenceTests) OutlivesRetention(f *fixture) {
	stream := f.shortStream()
	f.publishWith(stream, writer(), sequenced(1, 6)...)
	f.overflow(stream, 5)
	f.EqualValues(5, f.producer(stream, writer()).LastSequence())
}

func (sequenceTests) Deduplicate(f *fixture) {
	stream := f.stream()
	for run, config := range []streams.ProducerConfig{{Deduplicate: true}, {Deduplicate: true, Pack: true}} {
		producer := f.producer(stream, config)
		f.ErrorIs(producer.Send(f.ctx, streams.Message{Sequence: 1}), streams.ErrInvalidMessage)
		f.NoError(producer.Publish(f.ctx, numbered(run*10, run*10+5)...))
		f.NoError(producer.Publish(f.ctx, numbered(run*10+5, run*10+10)...))
		f.NoError(producer.Close())
	}
	f.Equal(numbers(0, 20), bodies(f.stored(stream)), "a later run must not be taken for a repeat")
}
