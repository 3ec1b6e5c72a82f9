package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
)

// joinTimeout ends a join whose answer was lost, as the partition would otherwise never
// come to this member. It doubles, so that tries do not pile up on a blocked connection.
const joinTimeout = time.Minute

func (m *Membership) joinInTime(ctx context.Context) (transport.Member, error) {
	limit := joinTimeout << min(m.lateJoins, 4)
	soon, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	member, err := m.join(soon)
	if err != nil && soon.Err() != nil && ctx.Err() == nil {
		m.lateJoins++
		return nil, fmt.Errorf("%w: the broker did not admit the member within %v", transport.ErrUnavailable, limit)
	}
	m.lateJoins = 0
	return member, err
}

// join enters the partition's election.
//
// Some members may read a partition by its own name, and others through its super
// stream. A broker that elects by place admits only those that do as the first did,
// so a member that it refuses joins in the other way.
func (m *Membership) join(ctx context.Context) (transport.Member, error) {
	member, err := m.Elector.Join(ctx, m.Config)
	balancer := m.Seat.balancer
	if !errors.Is(err, transport.ErrInvalidConfig) || balancer.roster.election == nil {
		return member, err
	}
	others, err := otherWays(ctx, balancer.config.Transport, m.Config)
	if err != nil {
		return nil, err
	}
	// The group may change its way meanwhile, once its last member has left.
	for _, config := range slices.Repeat(append(others, m.Config), retry.Rechecks) {
		if member, err = m.Elector.Join(ctx, config); !errors.Is(err, transport.ErrInvalidConfig) {
			break
		}
	}
	return member, err
}

// otherWays lists how else members may have joined. No protocol finds a partition's
// super stream, but its name is usually that one's, a hyphen and a key.
func otherWays(ctx context.Context, t transport.Transport, own transport.MemberConfig) (ways []transport.MemberConfig, err error) {
	if own.SuperStream != "" {
		way := own
		way.SuperStream = ""
		ways = append(ways, way)
	}
	for name := own.Stream; strings.LastIndex(name, "-") > 0; {
		name = name[:strings.LastIndex(name, "-")]
		partitions, err := t.Partitions(ctx, name)
		if passing(ctx, err) {
			return nil, err
		}
		if name == own.SuperStream || !slices.Contains(partitions, own.Stream) {
			continue
		}
		way, witness := own, Stream(name, own.Group)
		way.SuperStream = name
		// Members of other libraries have no witness to share.
		switch _, err := t.End(ctx, witness); {
		case passing(ctx, err):
			return nil, err
		case err == nil:
			way.Witness = witness
		}
		ways = append(ways, way)
	}
	return ways, nil
}

func passing(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, transport.ErrUnavailable))
}
