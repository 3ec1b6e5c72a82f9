package native

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/pool"
	"github.com/runnel/runnel/native/internal/wire"
	"github.com/runnel/runnel/transport"
)

// Declare creates a stream or super stream.
func (t *Transport) Declare(ctx context.Context, d transport.Declaration) error {
	if d.Partitions > 0 {
		return t.DeclareSuperStream(ctx, d, d.Bindings())
	}
	err := t.ask(ctx, wire.NewRequest(wire.Create).Text(d.Name).Properties(arguments(d)), nil)
	if refused(err, wire.StreamAlreadyExists) {
		return nil
	}
	if !refused(err, wire.PreconditionFailed) {
		return needs("configure", d.Name, err)
	}
	// The one code stands for other arguments, for another type of queue and for a limit.
	switch _, err := t.topology(ctx, d.Name); {
	case err == nil:
		return transport.ErrConflict
	case refused(err, wire.StreamDoesNotExist):
		return t.whyNotCreated(ctx, d.Name)
	case refused(err, wire.AccessRefused):
		return fmt.Errorf("%w, or is another type of queue: %w", transport.ErrConflict, err)
	default:
		return err
	}
}

// whyNotCreated tells a limit from another type of queue. Only the command for super
// streams has a code for each. It cannot succeed here, as no stream has 0 replicas.
func (t *Transport) whyNotCreated(ctx context.Context, name string) error {
	err := t.manageSuperStream(ctx, name, 1, wire.CreateSuperStream, wire.NewRequest(wire.CreateSuperStream).
		Text(name).Texts(name).Texts("0").Properties(map[string]string{"initial-cluster-size": "0"}))
	switch {
	case refused(err, wire.StreamAlreadyExists):
		return transport.ErrNotStream
	case refused(err, wire.PreconditionFailed), refused(err, wire.InternalError):
		return fmt.Errorf("%w (max-queues, or cluster_queue_limit)", transport.ErrQueueLimit)
	case errors.Is(err, transport.ErrAccessDenied), errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("%w, or else %w (max-queues); the broker's log says which", transport.ErrNotStream, transport.ErrQueueLimit)
	}
	return err
}

func arguments(d transport.Declaration) map[string]string {
	texts := map[string]string{}
	for name, value := range d.Arguments() {
		texts[name] = fmt.Sprint(value)
	}
	return texts
}

// DeclareSuperStream creates a super stream with these bindings.
func (t *Transport) DeclareSuperStream(ctx context.Context, d transport.Declaration, bindings []transport.Binding) error {
	names, keys := make([]string, len(bindings)), make([]string, len(bindings))
	for i, b := range bindings {
		names[i], keys[i] = b.Partition, b.Key
	}
	err := t.manageSuperStream(ctx, d.Name, len(bindings), wire.CreateSuperStream,
		wire.NewRequest(wire.CreateSuperStream).Text(d.Name).Texts(names...).Texts(keys...).Properties(arguments(d)))
	switch {
	case refused(err, wire.StreamAlreadyExists):
		if _, err = t.superPartitions(ctx, d.Name); errors.Is(err, transport.ErrStreamNotFound) {
			return fmt.Errorf("%w: an exchange has this name, or a queue has that of a partition", transport.ErrConflict)
		}
	case refused(err, wire.PreconditionFailed):
		// The broker checks its limits before it looks for the name.
		if _, err = t.superPartitions(ctx, d.Name); errors.Is(err, transport.ErrStreamNotFound) {
			return fmt.Errorf("%w (max-queues, or stream.max_super_stream_partitions): there is no room for %d partitions",
				transport.ErrQueueLimit, len(bindings))
		}
	case refused(err, wire.InternalError):
		return fmt.Errorf("%w, which is also its answer past cluster_queue_limit", err)
	}
	return err
}

// manageSuperStream uses a connection of its own, with a longer heartbeat: the
// broker sends none while it works through the partitions.
func (t *Transport) manageSuperStream(ctx context.Context, name string, partitions int, key wire.Key, request wire.Frame) error {
	control, err := t.control(ctx)
	if err != nil {
		return err
	}
	control.Release()
	e := control.Conn.endpoint
	const partitionsPerSecond = 2 // the slowest that the broker is expected to work
	e.Options.Heartbeat += time.Duration(partitions/partitionsPerSecond) * time.Second
	l, err := t.conns.Acquire(ctx, pool.Key{Owner: rand.Text()}, anyNode, func(ctx context.Context) (*conn, error) { return connect(ctx, e) })
	if err != nil {
		return err
	}
	defer l.Release()
	if err := l.Conn.require("commands to manage super streams", key, 1); err != nil {
		return err
	}
	err = l.Conn.ask(ctx, request, nil)
	if refused(err, wire.AccessRefused) {
		return fmt.Errorf("%w: the user needs configure and read permission on %q, and configure and write on its partitions",
			transport.ErrAccessDenied, name)
	}
	return err
}

// Delete removes a stream or super stream.
func (t *Transport) Delete(ctx context.Context, name string) error {
	err := t.ask(ctx, wire.NewRequest(wire.Delete).Text(name), nil)
	if !refused(err, wire.StreamDoesNotExist) {
		return needs("configure", name, err)
	}
	// The broker would take any exchange for a super stream, and delete it.
	partitions, err := t.superPartitions(ctx, name)
	if err != nil {
		return err
	}
	return t.manageSuperStream(ctx, name, len(partitions), wire.DeleteSuperStream, wire.NewRequest(wire.DeleteSuperStream).Text(name))
}

// Partitions lists the streams behind name.
func (t *Transport) Partitions(ctx context.Context, name string) ([]string, error) {
	switch _, err := t.topology(ctx, name); {
	case err == nil:
		return []string{name}, nil
	case refused(err, wire.StreamDoesNotExist):
		return t.superPartitions(ctx, name)
	default:
		return nil, err
	}
}

// Route asks which streams a key is bound to.
func (t *Transport) Route(ctx context.Context, superStream, key string) (streams []string, err error) {
	err = t.ask(ctx, wire.NewRequest(wire.Route).Text(key).Text(superStream), func(reply *wire.Fields) { streams = reply.Texts() })
	if refused(err, wire.AccessRefused) {
		err = fmt.Errorf("%w, and on each of its partitions", needs("write", superStream, err))
	}
	return streams, err
}

func (t *Transport) superPartitions(ctx context.Context, name string) (partitions []string, err error) {
	err = t.ask(ctx, wire.NewRequest(wire.Partitions).Text(name), func(reply *wire.Fields) { partitions = reply.Texts() })
	if err == nil && len(partitions) == 0 {
		err = transport.ErrStreamNotFound
	}
	if refused(err, wire.AccessRefused) {
		err = fmt.Errorf("%w, and on each of its partitions", needs(toLookUp, name, err))
	}
	return partitions, err
}
