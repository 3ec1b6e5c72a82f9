package group

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// ErrMixed is a member whose group is running on another transport.
var ErrMixed = errors.New("the reader's group is running on another transport")

const (
	renewInterval = 2 * time.Second
	// leaseTime lets a member that is alive miss two renewals.
	leaseTime = 3 * renewInterval
)

// TransportGuard keeps a group on one transport. Each protocol elects by its own
// means, so a mixed group would have two active members. Every member therefore
// renews a record of its transport. A member on another transport watches that
// record, and may start only if it has stopped changing. No clocks are compared.
type TransportGuard struct {
	group  string
	cell   *sidestream.Cell
	record guardRecord
}

// guardRecord is a stored format.
type guardRecord struct {
	Transport string `json:"transport"`
	Member    string `json:"member"`
	Beat      uint64 `json:"beat"`
}

// Stream names the stream that holds a group's record.
func Stream(stream, group string) string { return sidename.For("group", stream, group) }

// Guard records a member's transport, or fails with ErrMixed. The caller must run
// Renew, which frees the guard.
func Guard(ctx context.Context, t transport.Transport, stream, group, member string) (*TransportGuard, error) {
	g := &TransportGuard{group: group, cell: sidestream.New(t, Stream(stream, group)), record: guardRecord{Transport: t.Name(), Member: member}}
	err := g.awaitExpiry(ctx)
	if err == nil {
		err = retry.Call(ctx, func() error { return g.cell.Store(ctx, g.record) })
	}
	if err != nil {
		g.cell.Close()
		return nil, err
	}
	return g, nil
}

func (g *TransportGuard) awaitExpiry(ctx context.Context) error {
	first, err := g.otherTransport(ctx, g.cell.Load)
	for waited := time.Duration(0); err == nil && first != nil && waited < leaseTime; waited += renewInterval / 2 {
		if err := wake.Sleep(ctx, renewInterval/2); err != nil {
			return err
		}
		latest, err := g.otherTransport(ctx, g.cell.Peek)
		if latest == nil {
			return err
		}
		if *latest != *first {
			return g.mixed(latest)
		}
	}
	return err
}

// otherTransport returns the record if another transport wrote it, and otherwise nil.
func (g *TransportGuard) otherTransport(ctx context.Context, read func(context.Context) (json.RawMessage, error)) (*guardRecord, error) {
	var value json.RawMessage
	err := retry.Call(ctx, func() (err error) {
		value, err = read(ctx)
		return err
	})
	if err != nil || value == nil {
		return nil, err
	}
	var found guardRecord
	if err := json.Unmarshal(value, &found); err != nil || found.Transport == g.record.Transport {
		return nil, err
	}
	return &found, nil
}

func (g *TransportGuard) mixed(other *guardRecord) error {
	return fmt.Errorf("%w: %q has a member on %s, and this one is on %s; stop every member before changing the scheme",
		ErrMixed, g.group, other.Transport, g.record.Transport)
}

// Renew keeps the record fresh until ctx ends. It fails with ErrMixed if another
// transport took the group over while this member was cut off.
func (g *TransportGuard) Renew(ctx context.Context, log *slog.Logger) error {
	defer g.cell.Close()
	for wake.Sleep(ctx, renewInterval) == nil {
		other, err := g.otherTransport(ctx, g.cell.Peek)
		if other != nil {
			return g.mixed(other)
		}
		if err == nil {
			g.record.Beat++
			err = g.cell.Store(ctx, g.record)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, transport.ErrUnavailable) {
			log.Warn("runnel: cannot renew the group's record", "error", err)
		}
	}
	return nil
}
