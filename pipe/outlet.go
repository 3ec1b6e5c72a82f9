package pipe

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	"github.com/runnel/runnel/streams"
)

// An output's sequence is its input's offset and index, and then its own number from 1.
// The offset's bits that do not fit go into the producer's name. This is a stored format.
const (
	numberBits = 12
	indexBits  = 16
	offsetBits = 63 - indexBits - numberBits
)

func sequenceOf(in *streams.Message, number int) uint64 {
	return (in.Offset%(1<<offsetBits)<<indexBits|uint64(in.Index))<<numberBits | uint64(number)
}

// outlet publishes the outputs of one partition of the source.
type outlet struct {
	sink Sink
	pipe string

	// Only the partition's own goroutine uses these.
	era     uint64 // the offset's high bits, for the producer
	stamped []streams.Message

	mu         sync.Mutex // is not held across I/O
	generation generation
	producer   *streams.Producer // nil until there is an output
	// failure is set once outputs may be lost. No checkpoint is saved after that.
	failure error
}

// producerName is short, as it travels in every message.
func (o *outlet) producerName(g generation, era uint64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d", g, era))
	return fmt.Sprintf("%s.%x", strings.ToValidUTF8(o.pipe[:min(len(o.pipe), 32)], ""), sum[:6])
}

// send queues all of an input's outputs, or none.
func (o *outlet) send(ctx context.Context, in *streams.Message, outputs []streams.Message) error {
	o.mu.Lock()
	o.generation.bind(in)
	producer, g, err := o.producer, o.generation, o.failure
	o.mu.Unlock()
	if err != nil || len(outputs) == 0 {
		return err
	}
	if era := in.Offset >> offsetBits; producer == nil || era != o.era {
		if producer, err = o.open(ctx, o.producerName(g, era)); err != nil {
			return err
		}
		o.era = era
	}
	if len(outputs) == 1 {
		m := outputs[0]
		m.Sequence = sequenceOf(in, 1)
		return producer.Send(ctx, m)
	}
	o.stamped = append(o.stamped[:0], outputs...)
	defer clear(o.stamped)
	for i := range o.stamped {
		o.stamped[i].Sequence = sequenceOf(in, i+1)
	}
	return producer.SendAll(ctx, o.stamped...)
}

// open replaces the producer, once the last one's outputs are confirmed.
func (o *outlet) open(ctx context.Context, name string) (*streams.Producer, error) {
	if err := o.flush(ctx); err != nil {
		return nil, err
	}
	if err := o.close(); err != nil {
		return nil, err
	}
	config := o.sink.Config
	config.Name, config.Exclusive = name, true
	producer, err := o.sink.Client.NewProducer(ctx, o.sink.Stream, config)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.producer = producer
	return producer, err
}

// flush returns nil once all outputs so far are confirmed.
func (o *outlet) flush(ctx context.Context) error {
	o.mu.Lock()
	producer, err := o.producer, o.failure
	o.mu.Unlock()
	if err != nil || producer == nil {
		return err
	}
	return producer.Flush(ctx)
}

func (o *outlet) close() error {
	o.mu.Lock()
	producer := o.producer
	o.mu.Unlock()
	if producer == nil {
		return nil
	}
	err := producer.Close()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.producer, o.failure = nil, cmp.Or(o.failure, err)
	return err
}
