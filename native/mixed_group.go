package native

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/internal/sidename"
	"github.com/runnel/runnel/internal/waiting"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// directSilence lets a member that is alive miss four renewals of its group's record.
const directSilence = 10 * time.Second

// awaitDirectMembers returns once no member of the group reads the partition by its
// own name. Before 4.1.1, RabbitMQ does not refuse a member that joins such a group
// through the super stream. Its stream coordinator crashes and does not recover,
// which stops all streams. Direct members are known by the record that they renew.
func (t *Transport) awaitDirectMembers(ctx context.Context, config transport.MemberConfig) error {
	defer waiting.For(ctx, "members that read the partition by its own name to leave, as this broker cannot mix the two",
		"partition", config.Stream).End()
	record := sidename.For("group", config.Stream, config.Group)
	t.mu.Lock()
	last, seen := t.silentAt[record]
	t.mu.Unlock()
	for {
		end, err := t.End(ctx, record)
		if errors.Is(err, transport.ErrStreamNotFound) || errors.Is(err, transport.ErrAccessDenied) {
			return nil
		}
		if err != nil {
			return err
		}
		if seen && last == end.Next {
			t.mu.Lock()
			t.silentAt[record] = last
			t.mu.Unlock()
			return nil
		}
		last, seen = end.Next, true
		if err := wake.Sleep(ctx, directSilence); err != nil {
			return err
		}
	}
}
