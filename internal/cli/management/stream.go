package management

import (
	"cmp"
	"time"

	"github.com/runnel/runnel/internal/retention"
)

// DefaultSegmentBytes is the broker's, which the API does not report.
const DefaultSegmentBytes = 500_000_000

// Stream is what the API says of one queue.
type Stream struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// The broker may write an empty object as [].
	Arguments      any    `json:"arguments"`
	Definition     any    `json:"effective_policy_definition"`
	Policy         string `json:"policy"`
	OperatorPolicy string `json:"operator_policy"`
	Counts
}

// Counts are up to five seconds old. They are nil until the broker's first round of
// statistics, and if it collects none.
type Counts struct {
	// Offsets is what the broker calls messages, though it includes its own entries.
	Offsets   *uint64 `json:"messages"`
	Segments  *uint64 `json:"segments"`
	Consumers *uint64 `json:"consumers"`
}

// Retention is the limits in force. Zero is a limit that is not set.
type Retention struct {
	MaxAge                 time.Duration
	MaxBytes, SegmentBytes uint64
}

// KnowsRetention is false for a policy whose definition is missing. RabbitMQ 3.13 gives
// that only with the statistics.
func (s Stream) KnowsRetention() bool {
	definition, _ := s.Definition.(map[string]any)
	return s.Policy == "" && s.OperatorPolicy == "" || len(definition) > 0
}

// Retention takes policies into account.
func (s Stream) Retention() Retention {
	text, _ := s.setting("max-age").(string)
	age, _ := retention.ParseAge(text) // the broker ignores what is no age, too
	maxBytes, _ := s.setting("max-length-bytes").(float64)
	segmentBytes, _ := s.setting("stream-max-segment-size-bytes").(float64)
	return Retention{MaxAge: age, MaxBytes: uint64(max(maxBytes, 0)), SegmentBytes: uint64(max(segmentBytes, 0))}
}

// EstimatedBytes is the size of the closed segments, or nil. The broker reports no size.
func (s Stream) EstimatedBytes() *uint64 {
	if s.Segments == nil {
		return nil
	}
	each := cmp.Or(s.Retention().SegmentBytes, DefaultSegmentBytes)
	return new((max(*s.Segments, 1) - 1) * each)
}

// setting returns the value in force: on a stream, a policy beats an argument.
func (s Stream) setting(name string) any {
	if value := field(s.Definition, name); value != nil {
		return value
	}
	return field(s.Arguments, "x-"+name)
}

func field(object any, name string) any {
	fields, _ := object.(map[string]any)
	return fields[name]
}
