package group

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/internal/alarm"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/internal/waiting"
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

	checking wake.Lock     // is held across I/O
	checks   atomic.Uint64 // how many have begun
	passed   uint64        // the number of the last that found no other transport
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
	g := &TransportGuard{group: group, cell: sidestream.For(t, "group", stream, group), record: guardRecord{Transport: t.Name(), Member: member}}
	g.checking = wake.NewLock()
	err := alarm.Unless(ctx, t, g.enter)
	if errors.Is(err, transport.ErrAlarm) {
		// Renew writes the record later. Another transport's cannot be judged before then.
		if err = g.Check(ctx); err != nil {
			err = g.enter(ctx)
		}
	}
	if err != nil {
		g.cell.Close()
		return nil, err
	}
	return g, nil
}

func (g *TransportGuard) enter(ctx context.Context) error {
	expired, err := g.awaitExpiry(ctx)
	if err != nil {
		return err
	}
	return retry.Call(ctx, func() error { return g.write(ctx, expired) })
}

// awaitExpiry returns the record of another transport once that has stopped
// changing, or nil if there is none.
func (g *TransportGuard) awaitExpiry(ctx context.Context) (first json.RawMessage, err error) {
	err = retry.Call(ctx, func() (err error) {
		first, err = unlessErased(g.cell.Load(ctx))
		return err
	})
	if err == nil {
		err = g.check(first)
	}
	defer waiting.For(ctx, "the group's members on another transport to prove gone").End()
	for waited := time.Duration(0); errors.Is(err, ErrMixed) && waited < leaseTime; waited += renewInterval / 2 {
		if err := wake.Sleep(ctx, renewInterval/2); err != nil {
			return nil, err
		}
		var latest json.RawMessage
		err = retry.Call(ctx, func() (err error) {
			latest, err = unlessErased(g.cell.Peek(ctx))
			return err
		})
		if err == nil {
			err = g.check(latest)
		}
		if !bytes.Equal(latest, first) {
			return nil, err
		}
	}
	if errors.Is(err, ErrMixed) {
		return first, nil
	}
	return nil, err
}

// unlessErased takes a record that retention removed for none. Live members renew it.
func unlessErased(value json.RawMessage, err error) (json.RawMessage, error) {
	if errors.Is(err, sidestream.ErrErased) {
		return nil, nil
	}
	return value, err
}

// check fails with ErrMixed if another transport wrote the record.
func (g *TransportGuard) check(value json.RawMessage) error {
	if value == nil {
		return nil
	}
	var found guardRecord
	if err := json.Unmarshal(value, &found); err != nil || found.Transport == g.record.Transport {
		return err
	}
	return fmt.Errorf("%w: %q has a member on %s, and this one is on %s; stop every member before changing the scheme",
		ErrMixed, g.group, found.Transport, g.record.Transport)
}

// write replaces a record of this transport, or the expired one of another.
func (g *TransportGuard) write(ctx context.Context, expired json.RawMessage) error {
	return g.cell.Update(ctx, func(held sidestream.Value) (any, error) {
		if bytes.Equal(held.JSON, expired) {
			return g.record, nil
		}
		return g.record, g.check(held.JSON)
	})
}

// Check fails with ErrMixed if another transport took the group over while this
// member was cut off. It tries once. Partitions that are won together share a check,
// provided that it began after each of them asked.
func (g *TransportGuard) Check(ctx context.Context) error {
	earlier := g.checks.Load()
	if err := g.checking.Acquire(ctx); err != nil {
		return err
	}
	defer g.checking.Release()
	if g.passed > earlier {
		return nil
	}
	number := g.checks.Add(1)
	value, err := unlessErased(g.cell.Peek(ctx))
	if err == nil {
		err = g.check(value)
	}
	if err == nil {
		g.passed = number
	}
	return err
}

// Renew keeps the record fresh until ctx ends, or fails as Check does.
func (g *TransportGuard) Renew(ctx context.Context, log *slog.Logger) error {
	defer g.cell.Close()
	for wake.Sleep(ctx, renewInterval) == nil {
		g.record.Beat++
		// Other members' renewals come first, or each write would lose to them once.
		_, err := g.cell.Poll(ctx)
		if err == nil {
			err = g.write(ctx, nil)
		}
		if errors.Is(err, ErrMixed) {
			return err
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, transport.ErrUnavailable) {
			log.Warn("runnel: cannot renew the group's record", "error", err)
		}
	}
	return nil
}
