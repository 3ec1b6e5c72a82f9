package group

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
	"github.com/runnel/runnel/transport/memory"
)

// promised is how soon shares are even.
const promised = 10 * time.Second

// scene is a group in memory, on a simulated clock.
type scene struct {
	t          *testing.T
	broker     *memory.Broker
	byPlace    bool // or else the longest waiter is elected, as over AMQP
	partitions []string
	running    sync.WaitGroup

	mu      sync.Mutex
	random  *rand.Rand
	owners  map[string]*player
	changes int
}

type player struct {
	*memory.Transport
	leave context.CancelFunc
}

// habits are the ways in which a member differs from the usual.
type habits struct {
	reads    []int // all partitions if nil
	handOver time.Duration
	stranger bool // it keeps no roster
}

func onBothElections(t *testing.T, partitions int, test func(*testing.T, *scene)) {
	for name, byPlace := range map[string]bool{"by place": true, "longest waiter": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &scene{t: t, broker: memory.NewBroker(), byPlace: byPlace, random: rand.New(rand.NewPCG(1, 1)), owners: map[string]*player{}}
				t.Cleanup(s.running.Wait)
				backend := s.broker.Connect()
				require.NoError(t, backend.Declare(t.Context(), transport.Declaration{Name: "s", Partitions: partitions}))
				var err error
				s.partitions, err = backend.Partitions(t.Context(), "s")
				require.NoError(t, err)
				test(t, s)
			})
		})
	}
}

// jittered makes members that join together get a different order in each partition.
type jittered struct {
	transport.Elector
	scene *scene
}

func (j jittered) Join(ctx context.Context, config transport.MemberConfig) (transport.Member, error) {
	j.scene.mu.Lock()
	delay := time.Duration(j.scene.random.Int64N(int64(50 * time.Millisecond)))
	j.scene.mu.Unlock()
	if err := wake.Sleep(ctx, delay); err != nil {
		return nil, err
	}
	return j.Elector.Join(ctx, config)
}

func (s *scene) join(h habits) *player {
	ctx, leave := context.WithCancel(s.t.Context())
	s.mu.Lock()
	p, id := &player{s.broker.Connect(), leave}, fmt.Sprint(s.random.Uint64())
	s.mu.Unlock()
	var backend transport.Transport = struct{ transport.Transport }{p} // no Spreader
	config := transport.MemberConfig{Group: "g"}
	if s.byPlace {
		backend, config.SuperStream = p, "s"
	}
	balancer := NewBalancer(BalancerConfig{Transport: backend, Stream: "s", Group: "g", Partitions: s.partitions, Member: id, Log: discard})
	if !h.stranger {
		s.running.Go(func() { balancer.Run(ctx) })
	}
	for i, partition := range s.partitions {
		if h.reads != nil && !slices.Contains(h.reads, i) {
			continue
		}
		config.Stream = partition
		m := Membership{Elector: jittered{p, s}, Config: config, Reconnector: retry.Reconnector{Log: discard}, Seat: balancer.Seat(partition)}
		s.running.Go(func() {
			_ = m.Run(ctx, func(term context.Context, lost func() bool) error { // it ends when the player leaves or dies
				s.note(partition, p, true)
				<-term.Done()
				if !lost() {
					time.Sleep(h.handOver)
				}
				s.note(partition, p, false)
				return nil
			})
		})
	}
	return p
}

func (s *scene) joinMany(n int) (players []*player) {
	for range n {
		players = append(players, s.join(habits{handOver: 20 * time.Millisecond}))
	}
	return players
}

func (s *scene) note(partition string, p *player, active bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes++
	if active {
		s.owners[partition] = p
	} else if s.owners[partition] == p {
		delete(s.owners, partition)
	}
}

func (s *scene) state() (owners map[string]*player, changes int) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.owners), s.changes
}

func (s *scene) rosterLength() uint64 {
	end, err := s.broker.Connect().End(s.t.Context(), RosterStream("s", "g"))
	require.NoError(s.t, err)
	return end.Next
}

// sharesAfter waits, and returns the players' shares, which must then stay still.
func (s *scene) sharesAfter(wait time.Duration, players ...*player) []int {
	s.t.Helper()
	time.Sleep(wait)
	owners, changes := s.state()
	require.Len(s.t, owners, len(s.partitions))
	time.Sleep(promised)
	written := s.rosterLength()
	time.Sleep(time.Minute)
	_, later := s.state()
	require.Equal(s.t, changes, later, "partitions still move")
	require.Equal(s.t, written, s.rosterLength(), "a group at rest writes nothing")
	shares := make([]int, len(players))
	for _, owner := range owners {
		require.Contains(s.t, players, owner)
		shares[slices.Index(players, owner)]++
	}
	return shares
}

func (s *scene) requireEven(players ...*player) {
	s.t.Helper()
	shares := s.sharesAfter(promised, players...)
	require.LessOrEqual(s.t, slices.Max(shares)-slices.Min(shares), 1, "%v", shares)
}

func TestMembersThatStartTogetherGetEvenShares(t *testing.T) {
	for _, size := range []struct{ members, partitions int }{{3, 6}, {4, 7}, {9, 4}, {7, 200}} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			onBothElections(t, size.partitions, func(_ *testing.T, s *scene) { s.requireEven(s.joinMany(size.members)...) })
		})
	}
}

func TestSharesBecomeEvenAfterAnyRunOfEvents(t *testing.T) {
	onBothElections(t, 12, func(_ *testing.T, s *scene) {
		random, players := rand.New(rand.NewPCG(2, 2)), s.joinMany(3)
		for range 40 {
			// The pauses put some events in the middle of a roll call or a round.
			for range 1 + random.IntN(4) {
				time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
				i := random.IntN(len(players))
				switch event := random.IntN(6); {
				case event == 0:
					players[i].Cut()
				case event == 1:
					s.broker.Cut()
				case event == 2 && len(players) > 1:
					players[i].leave()
					players = slices.Delete(players, i, i+1)
				case event == 3 && len(players) > 1:
					players[i].Close() // it dies
					players = slices.Delete(players, i, i+1)
				case len(players) < 7:
					players = append(players, s.joinMany(1+random.IntN(2))...)
				}
			}
			s.requireEven(players...)
		}
	})
}

func TestANewcomerMovesNoMoreThanItMust(t *testing.T) {
	onBothElections(t, 6, func(t *testing.T, s *scene) {
		first := s.join(habits{})
		s.requireEven(first)
		_, before := s.state()
		assert.Equal(t, 6, before)
		s.requireEven(first, s.join(habits{}))
		_, after := s.state()
		assert.Equal(t, 2*3, after-before, "three terms end, and three begin")
	})
}

func TestMembersThatReadSomePartitionsShareAsEvenlyAsTheyCan(t *testing.T) {
	onBothElections(t, 6, func(t *testing.T, s *scene) {
		all := s.join(habits{})
		time.Sleep(promised)
		some := s.join(habits{reads: []int{0, 2}})
		assert.Equal(t, []int{4, 2}, s.sharesAfter(promised, all, some))
		one := s.join(habits{reads: []int{0}})
		assert.Equal(t, []int{4, 1, 1}, s.sharesAfter(promised, all, some, one))
	})
}

func TestAChainOfMovesReachesAMemberThatNoSingleMoveCan(t *testing.T) {
	s := shares{candidates: [][]string{{"a"}, {"a", "b"}, {"b", "c"}}, owners: []string{"a", "a", "b"}}
	assert.Equal(t, []string{"a", "b", "c"}, s.evened())
}

func TestADeadMembersPartitionsAreTakenOverAtOnce(t *testing.T) {
	onBothElections(t, 6, func(t *testing.T, s *scene) {
		players := []*player{s.join(habits{}), s.join(habits{}), s.join(habits{})}
		s.requireEven(players...)
		players[0].Close()
		owners, _ := s.state()
		assert.Len(t, owners, 6)
		assert.NotContains(t, slices.Collect(maps.Values(owners)), players[0])
		s.requireEven(players[1:]...)
	})
}

func TestAMoveWaitsForASlowHandler(t *testing.T) {
	onBothElections(t, 6, func(t *testing.T, s *scene) {
		slow := s.join(habits{handOver: time.Minute})
		time.Sleep(promised)
		others := s.joinMany(2)
		time.Sleep(time.Minute - time.Second)
		_, changes := s.state()
		assert.Equal(t, 6, changes, "only the first member has had terms")
		// Each round can cost the slow member another hand-over.
		assert.Equal(t, []int{2, 2, 2}, s.sharesAfter((maxRounds+1)*time.Minute, append(others, slow)...))
	})
}

func TestASlowHandOverCostsAMemberNoOtherPartition(t *testing.T) {
	onBothElections(t, 2, func(t *testing.T, s *scene) {
		slow := s.join(habits{handOver: time.Minute})
		time.Sleep(promised)
		assert.Equal(t, []int{1, 1}, s.sharesAfter(2*time.Minute, slow, s.join(habits{})))
		_, changes := s.state()
		assert.Equal(t, 2+2, changes, "two first terms, and one hand-over")
	})
}

func TestMembersThatKeepNoRosterDoNotMakeTheGroupChurn(t *testing.T) {
	for _, reads := range [][]int{nil, {0}, {5}, {1, 2}} {
		t.Run(fmt.Sprint(reads), func(t *testing.T) {
			onBothElections(t, 6, func(t *testing.T, s *scene) {
				stranger := s.join(habits{stranger: true, reads: reads})
				players := s.joinMany(2)
				shares := s.sharesAfter(time.Minute, append(players, stranger)...)
				if s.byPlace && reads == nil {
					assert.Equal(t, []int{2, 2, 2}, shares)
				}
				stranger.leave()
				s.requireEven(players...)
			})
		})
	}
}

func TestASinglePartitionNeedsNoRoster(t *testing.T) {
	for _, partitions := range []int{0, 1} {
		onBothElections(t, partitions, func(t *testing.T, s *scene) {
			s.joinMany(2)
			time.Sleep(time.Minute)
			_, changes := s.state()
			assert.Equal(t, 1, changes)
			_, err := s.broker.Connect().Partitions(t.Context(), RosterStream("s", "g"))
			assert.ErrorIs(t, err, transport.ErrStreamNotFound)
		})
	}
}
