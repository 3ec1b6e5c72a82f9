package superstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
)

// WithLayouts returns a transport whose Declare, Partitions and Delete go by the
// layouts, for the super streams that have one.
func WithLayouts(t transport.Transport, layouts map[string]Layout) transport.Transport {
	if len(layouts) == 0 {
		return t
	}
	checker, _ := transport.Find[transport.PartitionChecker](t)
	return &informed{Transport: t, checker: checker, layouts: layouts}
}

type informed struct {
	transport.Transport
	checker transport.PartitionChecker // nil if the transport lists partitions
	layouts map[string]Layout
}

func (t *informed) Unwrap() transport.Transport { return t.Transport }

func (t *informed) Declare(ctx context.Context, d transport.Declaration) error {
	layout, known := t.layouts[d.Name]
	binder, binds := transport.Find[transport.Binder](t.Transport)
	switch {
	case !known:
		return t.Transport.Declare(ctx, d)
	case layout.Err != nil:
		return layout.Err
	case len(Distinct(layout.Partitions())) < len(layout.Bindings):
		return fmt.Errorf("%w: a new super stream must have one key for each partition", transport.ErrInvalidConfig)
	case !binds:
		return fmt.Errorf("%w: the %s transport cannot declare binding keys", errors.ErrUnsupported, t.Name())
	}
	return binder.DeclareSuperStream(ctx, d, layout.Bindings)
}

func (t *informed) Partitions(ctx context.Context, name string) ([]string, error) {
	layout, known := t.layouts[name]
	if !known {
		return t.Transport.Partitions(ctx, name)
	}
	if err := t.check(ctx, name, layout); err != nil {
		return nil, err
	}
	return layout.Partitions(), nil
}

// check is strict about order even for a reader, so that a wrong list is found
// before a producer hashes by it over a protocol that cannot tell.
func (t *informed) check(ctx context.Context, name string, layout Layout) error {
	if layout.Err != nil {
		return layout.Err
	}
	given := layout.Partitions()
	if t.checker != nil {
		return t.checker.CheckPartitions(ctx, name, Distinct(given))
	}
	switch actual, err := t.Transport.Partitions(ctx, name); {
	case err != nil:
		return err
	case actual[0] == name:
		return ErrPlainStream
	case !slices.Equal(actual, given):
		return fmt.Errorf("%w: its partitions are %s in that order, and the binding keys given stand for %s",
			transport.ErrConflict, list(actual), list(given))
	}
	return nil
}

// ErrPlainStream is a stream for which bindings were given.
var ErrPlainStream = fmt.Errorf("%w: binding keys were given, but it has no partitions", transport.ErrConflict)

func (t *informed) Delete(ctx context.Context, name string) error {
	layout, known := t.layouts[name]
	if !known {
		return t.Transport.Delete(ctx, name)
	}
	if err := t.check(ctx, name, layout); err != nil {
		return err
	}
	if t.checker != nil {
		return t.checker.DeletePartitions(ctx, name, Distinct(layout.Partitions()))
	}
	return t.Transport.Delete(ctx, name)
}

// LayoutOf returns what WithLayouts was given for a stream, if anything.
func LayoutOf(t transport.Transport, stream string) Layout {
	if t, ok := t.(*informed); ok {
		return t.layouts[stream]
	}
	return Layout{}
}

// Bound returns the result of Partitions, and rides out passing failures.
func Bound(ctx context.Context, t transport.Transport, name string) (partitions []string, err error) {
	err = retry.Call(ctx, func() (err error) {
		partitions, err = t.Partitions(ctx, name)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("look up %q: %w", name, err)
	}
	return partitions, nil
}
