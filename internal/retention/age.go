// Package retention reads the broker's spelling of a stream's maximum age.
package retention

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/runnel/runnel/transport"
)

// Forever is the result of ParseAge for 292 years or more.
const Forever time.Duration = math.MaxInt64

// ParseAge reads a positive integer and one of the broker's units. No text is no limit.
func ParseAge(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	const day = 24 * time.Hour
	units := map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}
	unit, known := units[text[len(text)-1]]
	count, err := strconv.ParseUint(text[:len(text)-1], 10, 63)
	if !known || err != nil || count == 0 {
		return 0, fmt.Errorf("%w: MaxAge %q is not a positive integer and one of Y, M, D, h, m and s", transport.ErrInvalidConfig, text)
	}
	if time.Duration(count) > Forever/unit {
		return Forever, nil
	}
	return time.Duration(count) * unit, nil
}
