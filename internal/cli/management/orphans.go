package management

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/transport"
)

// ownedKinds are the side streams that are of no use without their stream. The kind
// "declare" is not one, as it exists before its stream does. Nor is any kind that a
// later release adds.
var ownedKinds = []string{"checkpoint", "sequence", "group", "copy", "import"}

// Orphan is a side stream whose stream is gone.
type Orphan struct {
	sidename.Side
	// Owner is zero if only its shortened names are known.
	Owner sidename.Owner
}

// Kept is a side stream that only looks like an orphan.
type Kept struct{ Queue, Why string }

// ErrDisagree is a stream that the broker has, and the API does not list.
var ErrDisagree = errors.New("the management API and the broker's URL disagree")

// Orphans finds the side streams that can belong to no stream in the catalog, and
// writes nothing. Kept are those that may be in use all the same.
func (c *Catalog) Orphans(ctx context.Context, t transport.Transport) (orphans []Orphan, kept []Kept, err error) {
	verdicts, owners := make([]verdict, len(c.sides)), make([]sidename.Owner, len(c.sides))
	err = retry.Each(ctx, len(c.sides), func(ctx context.Context, i int) (err error) {
		verdicts[i], owners[i], err = c.judge(ctx, t, c.sides[i])
		if err == nil && verdicts[i] == orphaned && c.sides[i].Kind == "checkpoint" {
			verdicts[i], err = judgeLabel(ctx, t, c.sides[i])
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for i, side := range c.sides {
		switch verdicts[i] {
		case orphaned:
			orphans = append(orphans, Orphan{side, owners[i]})
		case undecided:
			kept = append(kept, Kept{side.Queue, "its names are shortened, and fit a stream that exists"})
		case elsewhere:
			kept = append(kept, Kept{side.Queue, "it is the checkpoint of a stream on another broker or virtual host"})
		case keep:
		}
	}
	return orphans, kept, nil
}

type verdict int

const (
	keep verdict = iota
	undecided
	elsewhere
	orphaned
)

func (c *Catalog) judge(ctx context.Context, t transport.Transport, side sidename.Side) (verdict, sidename.Owner, error) {
	if !slices.Contains(ownedKinds, side.Kind) {
		return keep, sidename.Owner{}, nil
	}
	owner, known, err := c.owner(ctx, t, side, nil)
	switch {
	case err != nil || known && c.Partitions(owner.Stream) != nil:
		return keep, owner, err
	case known:
		return orphaned, owner, nil
	}
	result := keep // unless a name is shortened, the hash shows that Runnel did not make it
	for _, reading := range side.Readings() {
		if c.byShortName[reading.Stream] != nil && sidename.MayBeShortened(reading.Name) {
			return undecided, owner, nil
		}
		if sidename.MayBeShortened(reading.Stream) || sidename.MayBeShortened(reading.Name) {
			result = orphaned
		}
	}
	return result, owner, nil
}

// judgeLabel is for a checkpoint whose stream is not here, and may never have been.
func judgeLabel(ctx context.Context, t transport.Transport, side sidename.Side) (verdict, error) {
	switch label, err := sidestream.ReadLabel(ctx, t, side.Queue); {
	case label.Elsewhere:
		return elsewhere, nil
	case err == nil, errors.Is(err, transport.ErrStreamNotFound), errors.Is(err, sidestream.ErrBadRecord):
		return orphaned, nil
	default:
		return keep, fmt.Errorf("read %q: %w", side.Queue, err)
	}
}

// owner is ownerByName, and otherwise goes by the side stream's label.
func (c *Catalog) owner(ctx context.Context, t transport.Transport, side sidename.Side, hints []string) (sidename.Owner, bool, error) {
	if owner, known := c.ownerByName(side, hints); known || t == nil {
		return owner, known, nil
	}
	label, err := sidestream.ReadLabel(ctx, t, side.Queue)
	if errors.Is(err, transport.ErrUnavailable) || err != nil && ctx.Err() != nil {
		return sidename.Owner{}, false, err
	}
	if owner := (sidename.Owner{Stream: label.Stream, Name: label.Name}); side.Is(owner) {
		return owner, true, nil
	}
	return sidename.Owner{}, false, nil
}

// Confirm asks the broker itself whether an orphan's stream is gone, and fails with
// ErrDisagree if not. The catalog may be of another broker, or older than the stream.
func (c *Catalog) Confirm(ctx context.Context, t transport.Transport, o Orphan) error {
	candidates := o.Readings()
	if o.Owner != (sidename.Owner{}) {
		candidates = []sidename.Owner{o.Owner}
	}
	for _, owner := range candidates {
		if strings.HasPrefix(owner.Stream, "amq.") {
			continue // no stream can have such a name
		}
		err := retry.Call(ctx, func() error {
			_, err := t.Partitions(ctx, owner.Stream)
			return err
		})
		switch {
		case err == nil && c.Partitions(owner.Stream) == nil:
			return fmt.Errorf("%w: %s lists no stream %q in the vhost %q, and the broker has one; check that they are the same broker",
				ErrDisagree, c.api, owner.Stream, c.vhost)
		case err != nil && !errors.Is(err, transport.ErrStreamNotFound):
			return fmt.Errorf("make sure that %q is gone: %w", owner.Stream, err)
		}
	}
	return nil
}

// Delete removes an orphan through the API, and so surely from the broker that was listed.
func (c *Catalog) Delete(ctx context.Context, o Orphan) error {
	response, err := c.api.send(ctx, http.MethodDelete, Request{Kind: "queues", VirtualHost: c.vhost, Name: o.Queue, Tag: leastTag})
	switch {
	case err == nil:
		return response.Body.Close()
	case errors.Is(err, ErrNotFound):
		return nil
	case errors.Is(err, ErrRefused):
		return fmt.Errorf("delete %q: %w, with configure permission on runnel.*", o.Queue, err)
	}
	return fmt.Errorf("delete %q: %w", o.Queue, err)
}
