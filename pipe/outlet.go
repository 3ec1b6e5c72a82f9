package pipe

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/runnel/runnel/internal/pipeformat"
	"github.com/runnel/runnel/streams"
)

// outlet publishes the outputs of one partition of the source.
type outlet struct {
	sink Sink
	pipe string

	// Only the partition's own goroutine uses these.
	era     uint64 // of the producers
	stamped []streams.Message
	// began is set by the input that becomes the generation's first.
	began bool

	mu         sync.Mutex // is not held across I/O
	generation pipeformat.Generation
	// producers has one for each stream that has had an output: the sink or, with
	// Sink.Partition, its partitions.
	producers map[string]*streams.Producer
	// failure is set once outputs may be lost. No checkpoint is saved after that.
	failure error
}

// send queues all of an input's outputs, or none.
func (o *outlet) send(ctx context.Context, in *streams.Message, outputs []streams.Message) (err error) {
	stream := o.sink.Stream
	if o.sink.Partition != nil && len(outputs) > 0 {
		if stream, err = o.sink.Partition(ctx, in); err != nil {
			return err
		}
	}
	o.mu.Lock()
	o.began = o.generation.First == ""
	o.generation.Bind(in.Body)
	producer, g, err := o.producers[stream], o.generation, o.failure
	o.mu.Unlock()
	if err != nil || len(outputs) == 0 {
		return err
	}
	if era := pipeformat.Era(in.Offset); era != o.era {
		if err := o.flush(ctx); err != nil {
			return err
		}
		if err := o.close(); err != nil {
			return err
		}
		o.era, producer = era, nil
	}
	if producer == nil {
		if producer, err = o.open(ctx, stream, g.Producer(o.pipe, o.era)); err != nil {
			return err
		}
	}
	if len(outputs) == 1 {
		m := outputs[0]
		m.Sequence = pipeformat.Sequence(in.Offset, in.Index, 1)
		return producer.Send(ctx, m)
	}
	o.stamped = append(o.stamped[:0], outputs...)
	defer clear(o.stamped)
	for i := range o.stamped {
		o.stamped[i].Sequence = pipeformat.Sequence(in.Offset, in.Index, i+1)
	}
	return producer.SendAll(ctx, o.stamped...)
}

func (o *outlet) open(ctx context.Context, stream, name string) (*streams.Producer, error) {
	config := o.sink.Config
	config.Name, config.Exclusive = name, true
	producer, err := o.sink.Client.NewProducer(ctx, stream, config)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.producers == nil {
		o.producers = map[string]*streams.Producer{}
	}
	o.producers[stream] = producer
	return producer, nil
}

func (o *outlet) opened() ([]*streams.Producer, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Values(o.producers)), o.failure
}

// flush returns nil once all outputs so far are confirmed.
func (o *outlet) flush(ctx context.Context) error {
	producers, err := o.opened()
	for i := 0; i < len(producers) && err == nil; i++ {
		err = producers[i].Flush(ctx)
	}
	return err
}

// close gives the producers one time limit, by closing them side by side.
func (o *outlet) close() error {
	producers, _ := o.opened()
	failures := make([]error, len(producers))
	var closing sync.WaitGroup
	for i, producer := range producers {
		closing.Go(func() { failures[i] = producer.Close() })
	}
	closing.Wait()
	err := cmp.Or(failures...)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.producers, o.failure = nil, cmp.Or(o.failure, err)
	return err
}
