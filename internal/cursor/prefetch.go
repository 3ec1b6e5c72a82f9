package cursor

import (
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/transport"
)

const (
	// assumedPrefetch stands for a backend's default.
	assumedPrefetch = 4096
	// maxPrefetch is how far ahead the cause of a failure can lie.
	maxPrefetch = 1 << 16
)

// prefetchBackoff finds a message that breaks the link. Such a message takes those
// sent along with it, and those of other partitions on the same connection, so
// the prefetch shrinks with each failure until it fails alone.
type prefetchBackoff struct {
	prefetch int // 0 while all is well
	until    uint64
	// failures counts those at a prefetch of 1 before the offset at.
	failures int
	at       uint64
}

func (b *prefetchBackoff) apply(config *transport.SubscriptionConfig) {
	if b.prefetch > 0 {
		config.Prefetch = b.prefetch
	}
	if b.prefetch == 1 {
		config.Owner += "/" + config.Stream
	}
}

// recordFailure notes a failure at an offset, and reports whether to try again.
func (b *prefetchBackoff) recordFailure(at uint64, usual int) bool {
	switch b.prefetch {
	case 0:
		b.prefetch, b.until = max(usual/16, 1), at+maxPrefetch
	case 1:
		if at != b.at {
			b.failures, b.at = 0, at
		}
		b.failures++
	default:
		b.prefetch = max(b.prefetch/16, 1)
	}
	return b.failures < retry.Rechecks
}

// advance notes progress, and reports whether the backoff has just ended.
func (b *prefetchBackoff) advance(next uint64) bool {
	if b.prefetch == 0 || next < b.until {
		return false
	}
	*b = prefetchBackoff{}
	return true
}
