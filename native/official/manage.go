package official

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/runnel/runnel/internal/retention"
	"github.com/runnel/runnel/transport"
)

// vendorLocator is what the vendor's client declares every stream with. It is
// the older name of the broker's default, "balanced".
const vendorLocator = "least-leaders"

// Declare creates a stream or super stream. The vendor's client has one spelling
// of the arguments: the age in seconds, and the leader locator "least-leaders".
func (t *Transport) Declare(ctx context.Context, d transport.Declaration) error {
	if d.Partitions > 0 {
		return t.DeclareSuperStream(ctx, d, d.Bindings())
	}
	options, err := streamOptions(d)
	if err != nil {
		return t.refuseDeclaration(ctx, d, err)
	}
	err = t.change(ctx, d.Name, func(env *stream.Environment) error { return env.DeclareStream(d.Name, options) })
	if !errors.Is(err, stream.PreconditionFailed) {
		return err
	}
	// The one code stands for other arguments, for another type of queue and for a limit.
	switch _, err := t.metadata(ctx, d.Name); {
	case err == nil:
		return transport.ErrConflict
	case errors.Is(err, transport.ErrStreamNotFound):
		return fmt.Errorf("%w, or else %w (max-queues); the broker's log says which", transport.ErrNotStream, transport.ErrQueueLimit)
	case errors.Is(err, transport.ErrAccessDenied):
		return fmt.Errorf("%w, or is another type of queue: %w", transport.ErrConflict, err)
	default:
		return err
	}
}

// refuseDeclaration makes a conflict of settings that cannot be spelled if the
// stream exists, so that a caller who tries one spelling after another goes on.
func (t *Transport) refuseDeclaration(ctx context.Context, d transport.Declaration, reason error) error {
	switch _, err := t.metadata(ctx, d.Name); {
	case err == nil:
		return fmt.Errorf("%w, as far as can be told: %w", transport.ErrConflict, reason)
	case errors.Is(err, transport.ErrStreamNotFound):
		return reason
	default:
		return err
	}
}

// DeclareSuperStream creates a super stream with these bindings. The vendor's client
// names each partition after its key.
func (t *Transport) DeclareSuperStream(ctx context.Context, d transport.Declaration, bindings []transport.Binding) error {
	each, err := streamOptions(d)
	if err != nil {
		return t.refuseDeclaration(ctx, d, err)
	}
	keys := make([]string, len(bindings))
	for i, b := range bindings {
		if keys[i] = b.Key; b.Partition != d.Name+"-"+b.Key {
			return unsupported("declare a partition that is not named after its key")
		}
	}
	options := stream.NewBindingsOptions(keys).SetMaxAge(each.MaxAge).
		SetMaxLengthBytes(each.MaxLengthBytes).SetMaxSegmentSizeBytes(each.MaxSegmentSizeBytes)
	options.LeaderLocator = vendorLocator // so that each partition can be declared again
	err = t.change(ctx, d.Name, func(env *stream.Environment) error { return env.DeclareSuperStream(d.Name, options) })
	if errors.Is(err, stream.PreconditionFailed) {
		return fmt.Errorf("%w (max-queues, or stream.max_super_stream_partitions): there is no room for %d partitions",
			transport.ErrQueueLimit, len(bindings))
	}
	if err != nil {
		return err
	}
	// The vendor's client hides the answer that something has the name already.
	if _, err = t.superPartitions(ctx, d.Name); errors.Is(err, transport.ErrStreamNotFound) {
		return fmt.Errorf("%w: the name, or that of a partition, is taken", transport.ErrConflict)
	}
	return err
}

func streamOptions(d transport.Declaration) (*stream.StreamOptions, error) {
	switch {
	case d.Replicas != 0:
		return nil, unsupported("declare the number of replicas")
	case d.FilterBytes != 0:
		return nil, unsupported("declare the size of filters")
	case d.LeaderLocator != "" && d.LeaderLocator != "balanced" && d.LeaderLocator != vendorLocator:
		return nil, unsupported(fmt.Sprintf("declare the leader locator %q", d.LeaderLocator))
	}
	age, err := retention.ParseAge(d.MaxAge)
	if age == retention.Forever {
		return nil, fmt.Errorf("%w: MaxAge %q is not below 292 years", transport.ErrInvalidConfig, d.MaxAge)
	}
	options := stream.NewStreamOptions().SetMaxAge(age)
	if d.MaxBytes != 0 {
		options.SetMaxLengthBytes(stream.ByteCapacity{}.B(d.MaxBytes))
	}
	if d.SegmentBytes != 0 {
		options.SetMaxSegmentSizeBytes(stream.ByteCapacity{}.B(d.SegmentBytes))
	}
	return options, err
}

// Delete removes a stream or super stream.
func (t *Transport) Delete(ctx context.Context, name string) error {
	err := t.change(ctx, name, func(env *stream.Environment) error { return env.DeleteStream(name) })
	if !errors.Is(err, transport.ErrStreamNotFound) {
		return err
	}
	// The broker would take any exchange for a super stream, and delete it.
	if _, err := t.superPartitions(ctx, name); err != nil {
		return err
	}
	return t.change(ctx, name, func(env *stream.Environment) error { return env.DeleteSuperStream(name) })
}

// Partitions lists the streams behind name.
func (t *Transport) Partitions(ctx context.Context, name string) ([]string, error) {
	switch _, err := t.metadata(ctx, name); {
	case err == nil:
		return []string{name}, nil
	case errors.Is(err, transport.ErrStreamNotFound):
		return t.superPartitions(ctx, name)
	default:
		return nil, err
	}
}

// Route asks which streams a key is bound to.
func (t *Transport) Route(ctx context.Context, superStream, key string) ([]string, error) {
	return ask(ctx, t, func(env *stream.Environment) ([]string, error) { return env.QueryRoute(superStream, key) })
}

func (t *Transport) metadata(ctx context.Context, name string) (*stream.StreamMetadata, error) {
	return ask(ctx, t, func(env *stream.Environment) (*stream.StreamMetadata, error) { return env.StreamMetaData(name) })
}

func (t *Transport) superPartitions(ctx context.Context, name string) ([]string, error) {
	partitions, err := ask(ctx, t, func(env *stream.Environment) ([]string, error) { return env.QueryPartitions(name) })
	if err == nil && len(partitions) == 0 {
		return nil, transport.ErrStreamNotFound
	}
	return partitions, err
}
