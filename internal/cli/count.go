package cli

import (
	"fmt"
	"time"
)

// count writes a number and a noun that agrees with it.
func count(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// counting returns a status for the progress line, from a growing total of messages.
func counting(verb string, total func() uint64) func() string {
	start := time.Now()
	return func() string {
		n, elapsed := total(), time.Since(start)
		return fmt.Sprintf("%s %s in %v, %.0f/s", verb, count(n, "message"), elapsed.Round(time.Second), float64(n)/elapsed.Seconds())
	}
}

// withPercentage puts the share that is done before a status, if the total is known.
func withPercentage(status func() string, progress func() (done, total uint64)) func() string {
	return func() string {
		done, total := progress()
		if total == 0 {
			return status()
		}
		return fmt.Sprintf("%d%%, %s", int(100*float64(min(done, total))/float64(total)), status())
	}
}
