package endpoint

import (
	"fmt"
	"slices"
)

// Before reports whether a broker's version is older than a release. One that cannot
// be read, or that starts with 0 as a build from source may, counts as the newest.
func Before(version string, release ...int) bool {
	numbers := make([]int, 3)
	n, _ := fmt.Sscanf(version, "%d.%d.%d", &numbers[0], &numbers[1], &numbers[2])
	return n >= 2 && numbers[0] > 0 && slices.Compare(numbers, release) < 0
}
