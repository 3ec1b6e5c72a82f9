package group

import "slices"

// nobody is the owner of a partition that no known member holds.
const nobody = ""

// election describes how a transport chooses among the members that stand for a
// partition. It is nil if the longest waiter wins, and keeps what it has won.
type election func(partition, members int) int

// winner returns the member that is elected once all have joined in this order.
func (e election) winner(partition int, order []string) string {
	return order[e.place(partition, len(order))]
}

func (e election) place(partition, members int) int {
	if e == nil {
		return 0
	}
	return e(partition, members)
}

// shares says, for each partition, who stands for it and who holds it.
type shares struct {
	candidates [][]string // each sorted
	owners     []string
}

// complete reports whether known members hold all that they stand for.
func (s shares) complete() bool {
	for p, owner := range s.owners {
		if owner == nobody && len(s.candidates[p]) > 0 {
			return false
		}
	}
	return true
}

func (s shares) even() bool { return slices.Equal(s.owners, s.evened()) }

// evensOut reports whether some partitions are moving, and the shares may be even
// once they have.
func (s shares) evensOut(moving []int) bool {
	s.owners = slices.Clone(s.owners)
	held := map[string]int{}
	for p, owner := range s.owners {
		if !slices.Contains(moving, p) {
			held[owner]++
		}
	}
	for _, p := range moving {
		s.owners[p] = slices.MinFunc(s.candidates[p], func(a, b string) int { return held[a] - held[b] })
		held[s.owners[p]]++
	}
	return len(moving) > 0 && s.even()
}

// inOneOrder reports whether the owners are those that the same order in every
// partition would give, with unknown members in some places of it.
func (s shares) inOneOrder(e election) bool {
	known := len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.candidates...)))))
	for members := known + 1; members <= max(len(s.owners), known+1); members++ {
		byPlace, placed, fits := map[int]string{}, map[string]bool{}, true
		for p, owner := range s.owners {
			place := e(p, members)
			if before, seen := byPlace[place]; seen {
				fits = fits && before == owner
			} else if owner != nobody {
				fits, placed[owner] = fits && !placed[owner], true
			}
			byPlace[place] = owner
		}
		if fits && (len(placed) == known || members > len(s.owners)) {
			return true
		}
	}
	return false
}

// evened returns owners whose shares are as even as the candidates allow, and
// changes as few as it can.
func (s shares) evened() []string {
	s.owners = slices.Clone(s.owners)
	for s.improve() {
		continue
	}
	return s.owners
}

// improve passes one partition on from the busiest member that can shed one.
func (s shares) improve() bool {
	held := map[string][]int{}
	var members []string
	for p, owner := range slices.Backward(s.owners) {
		if owner != nobody && held[owner] == nil {
			members = append(members, owner)
		}
		held[owner] = append(held[owner], p)
	}
	slices.SortStableFunc(members, func(a, b string) int { return len(held[b]) - len(held[a]) })
	return slices.ContainsFunc(members, func(giver string) bool { return s.shed(giver, held) })
}

// shed moves a partition to the idlest member within reach, if that has at least
// two fewer. Where members read different partitions, it may take a chain of moves.
func (s shares) shed(giver string, held map[string][]int) bool {
	takes := map[string]int{giver: -1} // the partition by which each was reached
	taker := giver
	for queue := []string{giver}; len(queue) > 0; queue = queue[1:] {
		for _, p := range held[queue[0]] {
			for _, member := range s.candidates[p] {
				if _, reached := takes[member]; reached {
					continue
				}
				takes[member], queue = p, append(queue, member)
				if len(held[member]) < len(held[taker]) {
					taker = member
				}
			}
		}
	}
	if len(held[giver])-len(held[taker]) < 2 {
		return false
	}
	for taker != giver {
		p := takes[taker]
		taker, s.owners[p] = s.owners[p], taker
	}
	return true
}

// plan returns the order in which members must join each partition for the shares
// to be even, or nil for a partition that can stay as it is.
//
// An election by place gets one order for all partitions, where the candidates
// allow. The shares then stay even by themselves as members come and go, and
// members that are not on the roster end up first everywhere, and get theirs too.
func (s shares) plan(e election) [][]string {
	if e != nil {
		s.owners = make([]string, len(s.owners))
		for p, candidates := range s.candidates {
			if len(candidates) > 0 {
				s.owners[p] = e.winner(p, candidates)
			}
		}
	}
	orders := make([][]string, len(s.owners))
	for p, owner := range s.evened() {
		if owner == nobody || e == nil && owner == s.owners[p] {
			continue
		}
		others := slices.DeleteFunc(slices.Clone(s.candidates[p]), func(member string) bool { return member == owner })
		orders[p] = slices.Insert(others, e.place(p, len(others)+1), owner)
	}
	return orders
}
