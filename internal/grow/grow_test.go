package grow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRoomFollowsTheContentAndEndsAtTheClaim(t *testing.T) {
	for _, claimed := range []int{1, 5, 1000, 4097} {
		var buffer []byte
		allocated := 0
		for size := 1; size <= claimed; size++ {
			before := cap(buffer)
			buffer = append(To(buffer, size, claimed), byte(size))
			require.Less(t, cap(buffer), 4*size)
			if cap(buffer) != before {
				allocated += cap(buffer)
			}
		}
		require.Equal(t, []int{claimed, 1}, []int{cap(buffer), int(buffer[0])})
		require.LessOrEqual(t, allocated, claimed*4/3)
	}
}
