package memory

import (
	"cmp"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/retention"
	"github.com/runnel/runnel/transport"
)

// The broker's limits on a segment.
const (
	defaultSegmentBytes = 500_000_000
	maxSegmentBytes     = 3_000_000_000
	maxSegmentChunks    = 256_000
)

// limits is a stream's limits. A zero maxAge or maxBytes is no limit.
type limits struct {
	maxAge       time.Duration
	maxBytes     int64
	segmentBytes int64
}

func (r limits) full(s segment) bool {
	return s.bytes >= r.segmentBytes || s.chunks >= maxSegmentChunks
}

func (r limits) exceeded(bytes int64, age time.Duration) bool {
	return r.maxBytes > 0 && bytes > r.maxBytes || r.maxAge > 0 && age > r.maxAge
}

func parseRetention(d transport.Declaration) (limits, error) {
	if d.MaxBytes < 0 {
		return limits{}, fmt.Errorf("%w: MaxBytes is negative", transport.ErrInvalidConfig)
	}
	if d.SegmentBytes < 0 || d.SegmentBytes > maxSegmentBytes {
		return limits{}, fmt.Errorf("%w: SegmentBytes is negative or above %d", transport.ErrInvalidConfig, int64(maxSegmentBytes))
	}
	maxAge, err := retention.ParseAge(d.MaxAge)
	if err != nil {
		return limits{}, err
	}
	return limits{maxAge: maxAge, maxBytes: d.MaxBytes, segmentBytes: cmp.Or(d.SegmentBytes, defaultSegmentBytes)}, nil
}
