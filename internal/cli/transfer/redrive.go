package transfer

import (
	"context"
	"errors"
	"slices"

	"github.com/runnel/runnel/internal/deadletter"
	"github.com/runnel/runnel/internal/streamname"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/pipe"
	"github.com/runnel/runnel/streams"
)

// Redrive sends on what a reader of a stream has parked or rejected. Its place is that of
// a reader with Parked, so the two never take the same message.
type Redrive struct {
	Config
	Counts
	Reader   string
	Rejected bool
	Route    streams.Route
}

// Source returns the stream that holds the messages.
func (r *Redrive) Source() string {
	suffix := deadletter.Parked
	if r.Rejected {
		suffix = deadletter.Rejected
	}
	return streamname.WithSuffix(r.From.Client.Transport(), r.From.Stream, suffix)
}

// Run sends what is waiting now.
func (r *Redrive) Run(ctx context.Context) error {
	partition, err := r.router(ctx)
	if err != nil {
		return err
	}
	source := End{r.From.Client, r.Source()}
	if _, err := source.partitions(ctx); errors.Is(err, streams.ErrStreamNotFound) {
		_, err = r.From.partitions(ctx) // there is nothing to do, unless the name is wrong
		return err
	}
	config := streams.ReaderConfig{Name: r.Reader, Until: streams.End()}
	return r.run(ctx, pipe.Source{Stream: source.Stream, Config: config}, pipe.Sink{Partition: partition}, &r.Counts, deadletter.NotFor(deadletter.Parker(r.Reader)))
}

// router sends a message back to its own partition, if the destination has that. Otherwise
// it goes by the key, and without one by the offset, so that a second run chooses the same.
func (r *Redrive) router(ctx context.Context) (func(context.Context, *streams.Message) (string, error), error) {
	t := r.To.Client.Transport()
	bound, err := superstream.Bound(ctx, t, r.To.Stream)
	if err != nil || bound[0] == r.To.Stream {
		return nil, err
	}
	partitions, picker := superstream.Distinct(bound), superstream.ByHash(bound)
	layout := superstream.LayoutOf(t, r.To.Stream)
	if r.Route == streams.RouteByKey {
		if picker, err = superstream.ByKey(ctx, t, r.To.Stream, bound, layout); err != nil {
			return nil, err
		}
	}
	unsure := r.Route == 0 && superstream.HasKeys(ctx, t, r.To.Stream, bound, layout)
	return func(ctx context.Context, in *streams.Message) (string, error) {
		own, _ := in.Headers[streams.SourceStreamHeader].(string)
		switch {
		case slices.Contains(partitions, own):
			return own, nil
		case unsure:
			return "", refuse(streams.ErrInvalidConfig, "%q has binding keys; give --route key, or --route hash if that is meant", r.To.Stream)
		case in.Key == "" && r.Route != streams.RouteByKey:
			return partitions[in.Offset%uint64(len(partitions))], nil
		}
		i, err := picker.Pick(ctx, in.Key)
		return partitions[i], err
	}, nil
}
