package transfer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/streams"
)

// A URL does not tell which broker it leads to. So a copy's name is random, and is kept
// beside the destination, where the same command finds it again over any URL.
const (
	namePrefix = "copy-"
	nameLength = len(namePrefix) + 8
)

// identity is a stored format.
type identity struct {
	Name string `json:"name"`
}

// IsCopyName reports whether a reader's name is one that a copy has made up.
func IsCopyName(name string) bool {
	return len(name) == nameLength && strings.HasPrefix(name, namePrefix) &&
		!strings.ContainsFunc(name[len(namePrefix):], func(r rune) bool { return (r < 'A' || r > 'Z') && (r < '2' || r > '7') })
}

func isCopyProducer(producer string) bool {
	name, _, found := strings.Cut(producer, ".")
	return found && IsCopyName(name)
}

func (c *Copy) identityAt(client *streams.Client) *sidestream.Cell {
	return sidestream.For(client.Transport(), "copy", c.pairs[0].to, c.From.Stream)
}

var errMayBeItself = errors.New("cannot tell whether the two URLs lead to the same stream")

func (c *Copy) ontoItself() error {
	return refuse(streams.ErrInvalidConfig, "cannot copy %q onto itself", c.From.Stream)
}

// identify finds or makes the copy's name, and refuses a destination that is the source.
func (c *Copy) identify(ctx context.Context) error {
	overlaps := slices.ContainsFunc(c.pairs, func(p *pair) bool { return c.bySource[p.to] != nil })
	if overlaps && c.From.Client == c.To.Client {
		return c.ontoItself()
	}
	cell := c.identityAt(c.To.Client)
	defer cell.Close()
	var id identity
	err := retry.Call(ctx, func() error {
		return cell.Update(ctx, func(held sidestream.Value) (any, error) {
			switch {
			case held.Erased:
				return nil, fmt.Errorf("%w; keep such policies off runnel.*", sidestream.ErrErased)
			case held.JSON != nil:
				c.ranBefore = !held.Ours
				return nil, json.Unmarshal(held.JSON, &id)
			}
			id.Name = namePrefix + rand.Text()[:nameLength-len(namePrefix)]
			return id, nil
		})
	})
	if err != nil {
		return fmt.Errorf("find the copy's name: %w", err)
	}
	if c.Name = id.Name; !overlaps {
		return nil
	}
	same, err := c.sourceHasIdentity(ctx)
	if same {
		cell.Close()
		return errors.Join(c.ontoItself(), cell.Remove(ctx))
	}
	return err
}

// sourceHasIdentity reports whether both clients are on one virtual host.
func (c *Copy) sourceHasIdentity(ctx context.Context) (bool, error) {
	var value json.RawMessage
	err := retry.Call(ctx, func() (err error) {
		value, err = c.identityAt(c.From.Client).Peek(ctx)
		return err
	})
	if errors.Is(err, streams.ErrAccessDenied) {
		return false, fmt.Errorf("%w: %w", errMayBeItself, err)
	}
	var id identity
	return json.Unmarshal(value, &id) == nil && id.Name == c.Name, err
}
