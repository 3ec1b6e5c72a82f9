package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/cli/notation"
)

// retentionReport is the limits in force on a stream or on each partition. 0 is no limit.
type retentionReport struct {
	MaxAgeSeconds  uint64 `json:"max_age_seconds"`
	MaxBytes       uint64 `json:"max_bytes"`
	SegmentBytes   uint64 `json:"segment_bytes"`
	Policy         string `json:"policy,omitempty"`
	OperatorPolicy string `json:"operator_policy,omitempty"`
}

// reportRetention returns nil without a catalog, or if that does not tell.
func reportRetention(catalog *management.Catalog, partition string) *retentionReport {
	if catalog == nil {
		return nil
	}
	stream, listed := catalog.Stream(partition)
	if !listed || !stream.KnowsRetention() {
		return nil
	}
	limits := stream.Retention()
	return &retentionReport{
		MaxAgeSeconds: uint64(limits.MaxAge.Seconds()), MaxBytes: limits.MaxBytes,
		SegmentBytes: cmp.Or(limits.SegmentBytes, management.DefaultSegmentBytes),
		Policy:       stream.Policy, OperatorPolicy: stream.OperatorPolicy,
	}
}

// sharedRetention also returns nil if a super stream's partitions differ.
func sharedRetention(catalog *management.Catalog, stream string) (shared *retentionReport) {
	if catalog == nil {
		return nil
	}
	for _, partition := range catalog.Partitions(stream) {
		own := reportRetention(catalog, partition)
		if own == nil || shared != nil && *shared != *own {
			return nil
		}
		shared = own
	}
	return shared
}

func (r *retentionReport) String() string {
	if r == nil {
		return "-"
	}
	var limits []string
	if r.MaxAgeSeconds > 0 {
		limits = append(limits, strings.Join(ageParts(r.MaxAgeSeconds), ""))
	}
	if r.MaxBytes > 0 {
		limits = append(limits, notation.FormatSize(int64(r.MaxBytes)))
	}
	text := cmp.Or(strings.Join(limits, " or "), "unlimited")
	if policies := slices.DeleteFunc([]string{r.Policy, r.OperatorPolicy}, func(name string) bool { return name == "" }); len(policies) > 0 {
		text += " (policy " + strings.Join(policies, ", ") + ")"
	}
	return text
}

// ageParts spells a time in the units that --max-age takes, from the largest.
func ageParts(seconds uint64) (parts []string) {
	for i, unit := range []uint64{24 * 60 * 60, 60 * 60, 60, 1} {
		if seconds >= unit || unit == 1 && parts == nil {
			parts = append(parts, fmt.Sprintf("%d%c", seconds/unit, "Dhms"[i]))
		}
		seconds %= unit
	}
	return parts
}
