package group

import (
	"maps"
	"slices"
	"time"
)

const (
	// settleTime lets a burst of changes end before the roll is called.
	settleTime = 200 * time.Millisecond
	// answerTime is how long members get to answer a roll call.
	answerTime = 600 * time.Millisecond
	// vacancyTime is how long a partition may seem vacant before it is taken to be
	// held by a member that is not on the roster.
	vacancyTime = 2 * time.Second
	// busyTime is how long a slow hand-over holds up the other partitions.
	busyTime = 5 * time.Second
	// calmTime outlasts the after-effects of a round, of which the last is a native
	// member's wait for its successor.
	calmTime = 6 * time.Second
	// maxRounds ends the tries when members that are not on the roster spoil them.
	maxRounds = 4
)

// role is a member's part in one partition. The letters are a stored format.
type role byte

const (
	absent       role = '-' // it does not read the partition
	joining      role = 'j'
	standby      role = 'w'
	active       role = 'a'
	steppingDown role = 's'
	// In a round:
	standbyDue role = 'd' // it has yet to leave
	activeDue  role = 'm' // likewise
	out        role = 'o' // it has left, and waits for its turn to join
)

func (r role) in(roles ...role) bool { return slices.Contains(roles, r) }

// entry is a message in the roster's stream, and a stored format. It is a roll
// call, the start of a round, or a member's status.
type entry struct {
	Version int `json:"v"`
	// Layout identifies the list of partitions that Roles follows.
	Layout uint32 `json:"layout"`

	// Call names a roll call, which every member answers with its status.
	Call string `json:"call,omitempty"`
	// Start begins a round, planned from the answers to the call of that name.
	Start string `json:"start,omitempty"`

	status
	news
}

type status struct {
	Member string `json:"member,omitempty"`
	Roles  string `json:"roles,omitempty"`
	// Answers and Round name the last call and round that the member has seen.
	Answers string `json:"answers,omitempty"`
	Round   string `json:"round,omitempty"`
}

// news is what happened to a member, outside rounds, since its last status.
type news struct {
	// Joined is a first join, or one after a broken link.
	Joined bool `json:"joined,omitempty"`
	// Revoked is the broker asking for a partition back.
	Revoked bool `json:"revoked,omitempty"`
	// Displaced is a link that broke just after that, as a native member's does when
	// its successor is not Runnel. Joining again can take the partition back.
	Displaced bool `json:"displaced,omitempty"`
}

// round is one try at even shares.
type round struct {
	name   string
	orders [][]string // see shares.plan
	owners []string   // at its start
	try    int        // from 0
}

// roster is the group as the entries so far describe it. It does no I/O. Whether
// a round starts, and its plan, follow from the entries alone, so all members agree.
type roster struct {
	election   election
	partitions int

	members map[string]status
	asked   map[string]time.Time // since when a member has owed an answer
	call    string               // the last one
	open    bool                 // nothing has changed since the call was answered
	round   *round               // the last one

	// What follows decides only when this member speaks up.
	changedAt, answeredAt time.Time
	pending               bool       // the shares are yet to be judged
	displacedAt           time.Time  // the last such news since the last round
	tries                 int        // rounds since the last cause for one
	tried                 [][]string // the candidates in the last round
}

func (r *roster) apply(e entry, now time.Time) {
	switch {
	case e.Call != "":
		r.ask(now)
		r.call, r.open, r.answeredAt, r.pending = e.Call, true, now, true
	case e.Start != "":
		if r.open && e.Start == r.call {
			r.start(now)
		}
	case len(e.Roles) == r.partitions:
		r.update(e, now)
	}
}

// ask notes that every member owes an answer, and forgets those who are long gone.
func (r *roster) ask(now time.Time) {
	for member := range r.members {
		if since, owes := r.asked[member]; !owes {
			r.asked[member] = now
		} else if now.Sub(since) > roundTimeout {
			delete(r.members, member)
			delete(r.asked, member)
		}
	}
}

func (r *roster) start(now time.Time) {
	s, _ := r.shares()
	r.round = &round{name: r.call, orders: s.plan(r.election), owners: s.owners, try: min(r.triesFor(s), maxRounds-1)}
	r.tries, r.tried = r.round.try+1, s.candidates
	r.open, r.changedAt, r.pending, r.displacedAt = false, now, true, time.Time{}
}

func (r *roster) update(e entry, now time.Time) {
	if e.Joined || e.Revoked && now.Sub(r.changedAt) >= calmTime {
		r.tries = 0
	}
	if e.Displaced {
		r.displacedAt = now
	}
	before := r.members[e.Member]
	r.members[e.Member] = e.status
	delete(r.asked, e.Member)
	if e.Roles != before.Roles || e.Round != before.Round || e.news != (news{}) {
		r.open = r.open && before.Answers != r.call
		r.changedAt, r.pending = now, true
	}
	if e.Answers != before.Answers {
		r.answeredAt, r.pending = now, true
	}
}

// shares covers the members that have answered. Busy means that a join or a
// hand-over is under way.
func (r *roster) shares() (s shares, busy bool) {
	s = shares{candidates: make([][]string, r.partitions), owners: make([]string, r.partitions)}
	for _, member := range slices.Sorted(maps.Keys(r.members)) {
		if r.members[member].Answers != r.call {
			continue
		}
		for p, part := range []role(r.members[member].Roles) {
			busy = busy || !part.in(absent, standby, active)
			if !part.in(absent, joining) {
				s.candidates[p] = append(s.candidates[p], member)
			}
			if part.in(active, activeDue, steppingDown) {
				s.owners[p] = member
			}
		}
	}
	return s, busy
}

// yielded returns the partitions that the broker is moving by itself.
func (r *roster) yielded() (partitions []int) {
	for _, s := range r.members {
		for p, part := range []role(s.Roles) {
			if part == steppingDown && s.Answers == r.call {
				partitions = append(partitions, p)
			}
		}
	}
	slices.Sort(partitions)
	return partitions
}

func (r *roster) triesFor(s shares) int {
	if !slices.EqualFunc(s.candidates, r.tried, slices.Equal) {
		return 0
	}
	return r.tries
}

// action is what a member should add to the roster.
type action int

const (
	rest action = iota
	callRoll
	startRound
)

// next returns what to do if nothing else is heard until the given time.
func (r *roster) next() (action, time.Time) {
	if !r.pending {
		return rest, time.Time{}
	}
	if !r.open {
		return callRoll, r.changedAt.Add(settleTime)
	}
	s, busy := r.shares()
	tries, quiet := r.triesFor(s), answerTime
	switch {
	case s.complete() && s.evensOut(r.yielded()):
		return rest, time.Time{} // the shares are judged again after the hand-over
	case s.complete():
		displaced := r.changedAt.Sub(r.displacedAt) < calmTime
		if tries >= maxRounds || s.even() && !displaced {
			return rest, time.Time{}
		}
	case r.election == nil:
		return rest, time.Time{} // whoever holds the rest would win each lock that is let go
	case tries >= maxRounds/2 || s.inOneOrder(r.election):
		return rest, time.Time{}
	default:
		quiet = vacancyTime
	}
	if busy {
		quiet = busyTime
	}
	return startRound, slices.MaxFunc([]time.Time{r.changedAt.Add(quiet), r.answeredAt.Add(answerTime)}, time.Time.Compare)
}

// roleIn returns a member's role as of a round. Until it has seen that, it is due,
// and if it has stopped answering, it is absent.
func (r *roster) roleIn(round *round, member string, partition int) role {
	s, known := r.members[member]
	since, owes := r.asked[member]
	switch {
	case !known || owes && time.Since(since) > answerTime<<round.try:
		return absent
	case s.Round != round.name:
		return standbyDue
	}
	return role(s.Roles[partition])
}
