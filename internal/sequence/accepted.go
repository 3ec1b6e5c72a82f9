package sequence

import "sort"

// rememberedGaps outlasts the messages of a large batch.
const rememberedGaps = 4096

// Accepted remembers which sequences a producer was given lately. It stores the gaps
// between them, so sequences without gaps cost nothing.
type Accepted struct {
	// Last is the highest, and nothing is known up to forgotten.
	Last, forgotten uint64
	gaps            []gap
}

type gap struct{ after, before uint64 }

// Add takes a sequence above Last.
func (a *Accepted) Add(sequence uint64) {
	if sequence != a.Last+1 {
		a.addGap(sequence)
	}
	a.Last = sequence
}

func (a *Accepted) addGap(before uint64) {
	if len(a.gaps) == 2*rememberedGaps {
		a.forgotten = a.gaps[rememberedGaps-1].before - 1
		a.gaps = append(a.gaps[:0], a.gaps[rememberedGaps:]...)
	}
	a.gaps = append(a.gaps, gap{a.Last, before})
}

// Has reports whether a sequence is known to have been added.
func (a *Accepted) Has(sequence uint64) bool {
	i := sort.Search(len(a.gaps), func(i int) bool { return a.gaps[i].before > sequence })
	return sequence > a.forgotten && sequence <= a.Last && (i == len(a.gaps) || sequence <= a.gaps[i].after)
}
