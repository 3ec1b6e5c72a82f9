package group

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/wake"
)

const (
	// stepTimeout is how long a round waits for a member while the group is silent.
	stepTimeout = time.Second
	// electionTimeout is the same for an election's result, which never shows if it
	// goes to a member that is not on the roster.
	electionTimeout = 250 * time.Millisecond
	// changePause lets such a member step down before the group changes again. If it
	// is elected again meanwhile, RabbitMQ 4.1 to 4.3 never tell it, and other
	// libraries do not notice.
	changePause = 150 * time.Millisecond
	// partitionTime is added to these for each partition, as a broker makes the
	// changes one after the other.
	partitionTime = 10 * time.Millisecond
	// roundTimeout ends a wait in a round, however much else goes on.
	roundTimeout = 20 * time.Second
)

// ErrMoving is the cause of a term that ends so that the shares become even.
var ErrMoving = errors.New("the partition is moving to another member")

// Seat is a member's place in one partition, as its Balancer knows it. In a round,
// it takes these steps:
//
//  1. The active member finishes its term and leaves. Until then the others stand
//     by, so a slow handler leaves the partition no less covered.
//  2. The others leave, one by one.
//  3. They join in the planned order, each once the election has come to rest.
//  4. The winner starts to read when the last has joined.
type Seat struct {
	balancer  *Balancer
	partition int
	turnCame  time.Time // when it last joined in a round

	// The balancer's lock guards the rest.
	role      role
	round     *round // the last one, if the seat has a part in it
	due       bool   // it has yet to leave for that round
	interrupt context.CancelCauseFunc
	yielded   time.Time // when it last stepped down at the broker's request
}

func (s *Seat) change(work func()) {
	s.balancer.mu.Lock()
	defer s.balancer.mu.Unlock()
	work()
	s.balancer.dirty.Notify()
}

// begin is the start of a membership.
func (s *Seat) begin() {
	s.change(func() { s.role, s.balancer.news.Joined = joining, true })
}

// end is the end of a membership.
func (s *Seat) end() {
	s.change(func() { s.role, s.round, s.due = absent, nil, false })
}

// enter takes a role. The context ends with ErrMoving when the member must leave.
func (s *Seat) enter(ctx context.Context, part role) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	s.change(func() {
		if s.role == steppingDown {
			s.yielded = time.Now()
		}
		if part == active {
			s.yielded = time.Time{}
		}
		s.role, s.interrupt = part, cancel
		s.interruptIfDue()
	})
	return ctx, cancel
}

// revoke notes that the broker has asked for the partition back.
func (s *Seat) revoke() {
	s.change(func() { s.role, s.balancer.news.Revoked = steppingDown, true })
}

// lose notes that the link to the group has broken. A member that may have broken it
// itself waits, for its turn if it was about to leave anyway.
func (s *Seat) lose(ctx context.Context) {
	var (
		pause   time.Duration
		inRound bool
	)
	s.change(func() {
		displaced := time.Since(s.yielded) < calmTime
		inRound = displaced && s.due
		if inRound {
			return
		}
		s.role, s.round, s.due = joining, nil, false
		if displaced {
			s.balancer.news.Displaced, pause = true, s.pause()
		} else {
			s.balancer.news.Joined = true
		}
	})
	if inRound {
		s.awaitTurn(ctx)
	}
	_ = wake.Sleep(ctx, pause) // the join sees the end of ctx
}

func (s *Seat) enlist(r *round) {
	s.round, s.due = nil, false
	if s.role != absent && slices.Contains(r.orders[s.partition], s.balancer.config.Member) {
		s.round, s.due = r, true
	}
}

func (s *Seat) shown() role {
	switch {
	case !s.due:
		return s.role
	case s.role.in(active, steppingDown):
		return activeDue
	}
	return standbyDue
}

func (s *Seat) interruptIfDue() {
	if !s.due || !s.role.in(standby, active) {
		return
	}
	order := s.round.orders[s.partition]
	if s.role == active || s.round.owners[s.partition] == nobody || s.count(order, out, standby, active, steppingDown) > 0 {
		s.interrupt(ErrMoving)
	}
}

// count returns how many of the members have one of the roles in the seat's round.
func (s *Seat) count(members []string, roles ...role) (n int) {
	for _, member := range members {
		if s.balancer.roster.roleIn(s.round, member, s.partition).in(roles...) {
			n++
		}
	}
	return n
}

func (s *Seat) slack() time.Duration { return time.Duration(len(s.balancer.seats)) * partitionTime }

// pause returns the least time between two changes to the partition's election.
func (s *Seat) pause() time.Duration {
	if s.balancer.roster.election == nil {
		return 0
	}
	if s.round == nil {
		return min(changePause+s.slack(), stepTimeout)
	}
	return min(changePause, stepTimeout/time.Duration(len(s.round.orders[s.partition])))
}

// awaitExit waits until the member should leave.
func (s *Seat) awaitExit(ctx context.Context) {
	var wait time.Duration
	s.change(func() {
		s.role = standby
		if self := s.balancer.config.Member; s.round != nil && s.round.owners[s.partition] != self {
			wait = s.pause() * time.Duration(1+slices.Index(s.round.orders[s.partition], self))
		}
	})
	_ = wake.Sleep(ctx, wait) // the member leaves either way
}

// awaitTurn notes that the member has left, and waits until it should join again.
func (s *Seat) awaitTurn(ctx context.Context) {
	var pause time.Duration
	s.change(func() { s.role, s.due, s.yielded, pause = out, false, time.Time{}, s.pause() })
	s.await(ctx, func(order []string) time.Duration {
		ahead := order[:slices.Index(order, s.balancer.config.Member)]
		// If the round is stuck, members still give up one after the other.
		if missing := s.count(ahead, standbyDue, activeDue, out); missing > 0 || s.count(order, standbyDue, activeDue) > 0 {
			return time.Duration(1+missing) * stepTimeout
		}
		if len(ahead) == 0 || s.count(ahead, active, steppingDown) == 1 && s.count([]string{s.winner(ahead)}, active) == 1 {
			return 0
		}
		return electionTimeout
	})
	_ = wake.Sleep(ctx, pause) // the join sees the end of ctx
	s.turnCame = time.Now()
}

// awaitOthers holds a term back while later joins in a round may yet end it. Once
// the round is over it returns at once, so it does not delay a failover.
func (s *Seat) awaitOthers(term context.Context) {
	term, cancel := context.WithDeadline(term, s.turnCame.Add(stepTimeout+3*s.slack()))
	defer cancel()
	s.await(term, func(order []string) time.Duration {
		if s.balancer.roster.election == nil || s.count(order, standbyDue, activeDue, out) == 0 {
			return 0
		}
		return stepTimeout
	})
}

func (s *Seat) winner(order []string) string {
	return s.balancer.roster.election.winner(s.partition, order)
}

// await returns once the group has been silent for as long as patience asks, or the
// seat is not in a round. Patience gets the planned order, less those who are gone,
// and doubles with each try in case the members are only slow.
func (s *Seat) await(ctx context.Context, patience func(order []string) time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	for b, began := s.balancer, time.Now(); ctx.Err() == nil; {
		var wait time.Duration
		b.mu.Lock()
		if s.round != nil && !s.due {
			order := slices.DeleteFunc(slices.Clone(s.round.orders[s.partition]), func(member string) bool {
				return member != b.config.Member && b.roster.roleIn(s.round, member, s.partition) == absent
			})
			wait = patience(order)
			if wait > 0 {
				wait = (wait+s.slack())<<s.round.try - min(time.Since(began), time.Since(b.roster.changedAt))
			}
		}
		heard := b.heard
		b.mu.Unlock()
		if wait <= 0 {
			return
		}
		select {
		case <-heard:
		case <-time.After(min(wait, electionTimeout)): // a member may be gone by then
		case <-ctx.Done():
		}
	}
}
