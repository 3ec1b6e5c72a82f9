package memory

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel/runnel/transport"
)

const maxNameBytes = 255

// Declare implements [transport.Transport].
func (t *Transport) Declare(ctx context.Context, d transport.Declaration) error {
	return t.declare(ctx, d, d.Bindings())
}

// DeclareSuperStream implements [transport.Binder].
func (t *Transport) DeclareSuperStream(ctx context.Context, d transport.Declaration, bindings []transport.Binding) error {
	return t.declare(ctx, d, slices.Clone(bindings))
}

func (t *Transport) declare(ctx context.Context, d transport.Declaration, bindings []transport.Binding) error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	if err := t.usable(ctx); err != nil {
		return err
	}
	limits, err := parseRetention(d)
	if err != nil {
		return err
	}
	partitioned := len(bindings) > 0
	_, isSuperStream := t.broker.superStreams[d.Name]
	_, isStream := t.broker.streams[d.Name]
	switch {
	case isSuperStream && partitioned:
		return nil
	case isSuperStream:
		return fmt.Errorf("%w: %q is a super stream", transport.ErrConflict, d.Name)
	case isStream && partitioned:
		return fmt.Errorf("%w: %q has no partitions", transport.ErrConflict, d.Name)
	}

	names := []string{d.Name}
	if partitioned {
		names = partitionsOf(bindings)
	}
	for _, name := range names {
		if err := t.checkDeclarable(name, d); err != nil {
			return err
		}
	}
	for _, name := range names {
		if t.broker.streams[name] == nil {
			t.broker.streams[name] = newStream(name, d.Arguments(), limits)
		}
	}
	if partitioned {
		t.broker.superStreams[d.Name] = bindings
	}
	return nil
}

func partitionsOf(bindings []transport.Binding) []string {
	names := make([]string, len(bindings))
	for i, b := range bindings {
		names[i] = b.Partition
	}
	return names
}

func (t *Transport) checkDeclarable(name string, d transport.Declaration) error {
	if d.Name == "" || len(name) > maxNameBytes || strings.HasPrefix(name, "amq.") {
		return fmt.Errorf(`%w: a stream's name has 1 to %d bytes and does not start with "amq."; got %q`,
			transport.ErrInvalidConfig, maxNameBytes, name)
	}
	existing, ok := t.broker.streams[name]
	if !ok {
		return nil
	}
	wanted := d.Arguments()
	for _, argument := range []string{
		"max-age", "max-length-bytes", "stream-max-segment-size-bytes", "queue-leader-locator", "initial-cluster-size",
		"stream-filter-size-bytes", // from RabbitMQ 4.2.7 and 4.3.1
	} {
		if have, want := existing.arguments[argument], wanted[argument]; have != want {
			return fmt.Errorf("%w: %q has %s %s, not %s", transport.ErrConflict, name, argument, spell(have), spell(want))
		}
	}
	return nil
}

func spell(argument any) string {
	if argument == nil {
		return "unset"
	}
	return fmt.Sprint(argument)
}

// Delete implements [transport.Transport].
func (t *Transport) Delete(ctx context.Context, name string) error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	names, err := t.streamsBehind(ctx, name)
	if err != nil {
		return err
	}
	for _, name := range names {
		t.broker.streams[name].discard(fmt.Errorf("%w: stream %q was deleted", transport.ErrUnavailable, name))
		delete(t.broker.streams, name)
	}
	delete(t.broker.superStreams, name)
	// A partition's binding goes with it, and does not come back with its name.
	for superStream, bindings := range t.broker.superStreams {
		t.broker.superStreams[superStream] = slices.DeleteFunc(bindings, func(b transport.Binding) bool { return t.broker.streams[b.Partition] == nil })
	}
	return nil
}

// Partitions implements [transport.Transport].
func (t *Transport) Partitions(ctx context.Context, name string) ([]string, error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	names, err := t.streamsBehind(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, notFound(name)
	}
	return names, nil
}

// Route implements [transport.Router].
func (t *Transport) Route(ctx context.Context, superStream, key string) ([]string, error) {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	if err := t.usable(ctx); err != nil {
		return nil, err
	}
	bindings, ok := t.broker.superStreams[superStream]
	if !ok {
		return nil, notFound(superStream)
	}
	var streams []string
	for _, b := range bindings {
		if b.Key == key {
			streams = append(streams, b.Partition)
		}
	}
	return streams, nil
}

func (t *Transport) streamsBehind(ctx context.Context, name string) ([]string, error) {
	if err := t.usable(ctx); err != nil {
		return nil, err
	}
	if bindings, ok := t.broker.superStreams[name]; ok {
		return partitionsOf(bindings), nil
	}
	if t.broker.streams[name] == nil {
		return nil, notFound(name)
	}
	return []string{name}, nil
}
