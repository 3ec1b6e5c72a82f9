package pauses

import (
	"math"

	"github.com/anishathalye/porcupine"
)

// A call is an event of a checkpoint store, with who made it.
type call struct {
	event
	process string
	claimed bool // the process had called Claim before
}

// register is the state of one key in a store that follows the contracts of package offsets.
type register struct {
	next  uint64
	owner string
	// over is set after the last call. A failed call that had no effect is placed there.
	over bool
}

func (r register) step(c call) (possible bool, after register) {
	if r.over || c.Kind == ended {
		return true, register{over: true}
	}
	written := register{next: c.To, owner: c.process}
	switch c.Kind {
	case load:
		return c.To == r.next, r
	case claim:
		if r.next == noCheckpoint {
			return c.To == r.next && c.Outcome == succeeded, r
		}
		return c.To == r.next || c.Outcome == failed, register{next: r.next, owner: c.process}
	case swap:
		displaced := c.claimed && r.next != noCheckpoint && r.owner != c.process
		if displaced || r.next != c.From && r.next != c.To {
			return c.Outcome == fenced, r
		}
	}
	return c.Outcome != fenced, written
}

// linearizable reports whether the store's calls can be put in one order that agrees with
// their results and their times. It also counts them by outcome.
func linearizable(h history) (porcupine.CheckResult, map[outcome]int) {
	const never = math.MaxInt64
	operations := []porcupine.Operation{{Input: call{event: event{Kind: ended}}, Call: never - 1, Return: never - 1}}
	counts := map[outcome]int{}
	for process, events := range h {
		claimed := false
		for _, e := range events {
			if e.Kind != load && e.Kind != claim && e.Kind != save && e.Kind != swap {
				continue
			}
			counts[e.Outcome]++
			operation := porcupine.Operation{Input: call{e, process, claimed}, Call: e.Began, Return: e.At}
			claimed = claimed || e.Kind == claim
			if e.Outcome == failed {
				operation.Return = never
			}
			if e.Outcome != failed || e.Kind != load {
				operations = append(operations, operation)
			}
		}
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return register{next: noCheckpoint} },
		Step: func(state, input, _ any) (bool, any) { return state.(register).step(input.(call)) },
	}, operations, patience), counts
}
