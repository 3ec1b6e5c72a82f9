package sequence

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAcceptedNeverClaimsASequenceThatWasNotAdded(t *testing.T) {
	var a Accepted
	const last = 9 * rememberedGaps
	for n := uint64(1); n <= last; n++ {
		if n%3 != 1 {
			a.Add(n)
		}
	}
	for n := range uint64(last + 5) {
		if added, recent := n > 0 && n <= last && n%3 != 1, n > last-3*rememberedGaps; recent || !added {
			assert.Equal(t, added, a.Has(n), "sequence %d", n)
		}
	}
	assert.LessOrEqual(t, len(a.gaps), 2*rememberedGaps)
}
