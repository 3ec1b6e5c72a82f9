package exporter

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/retention"
)

// defaultSegmentBytes is the broker's, which the API does not report.
const defaultSegmentBytes = 500_000_000

// queue is what the API says of one stream. The counts are missing until the
// broker's first round of statistics, and if it collects none.
type queue struct {
	Type      string   `json:"type"`
	Segments  *float64 `json:"segments"`
	Consumers *float64 `json:"consumers"`
	// The broker may write an empty object as [].
	Arguments any `json:"arguments"`
	Policy    any `json:"effective_policy_definition"`
}

func (c *collector) queue(ctx context.Context, name string) (q queue, err error) {
	err = c.management.Get(ctx, management.Request{Kind: "queues", VirtualHost: c.vhost, Name: name, Tag: "monitoring", Query: url.Values{
		"columns": {"type,segments,consumers,arguments,effective_policy_definition"},
	}}, &q)
	switch {
	case errors.Is(err, management.ErrNotFound):
		err = fmt.Errorf("%s has no stream %q in the vhost %q; check --management-vhost", c.management, name, c.vhost)
	case err == nil && q.Type != "stream":
		err = fmt.Errorf("%s does not describe %q in the vhost %q as a stream", c.management, name, c.vhost)
	}
	return q, err
}

// report calls put for each value that the broker has.
func (q queue) report(put func(metric, float64)) {
	segmentBytes, set := q.setting("stream-max-segment-size-bytes").(float64)
	if set {
		put(segmentLimit, segmentBytes)
	} else {
		segmentBytes = defaultSegmentBytes
	}
	if q.Segments != nil {
		put(segments, *q.Segments)
		put(estimatedSize, max(*q.Segments-1, 0)*segmentBytes)
	}
	if q.Consumers != nil {
		put(consumers, *q.Consumers)
	}
	if limit, set := q.setting("max-length-bytes").(float64); set {
		put(sizeLimit, limit)
	}
	text, _ := q.setting("max-age").(string)
	if age, err := retention.ParseAge(text); err == nil && age > 0 {
		put(ageLimit, age.Seconds())
	}
}

// setting returns the value in force: on a stream, a policy beats an argument.
func (q queue) setting(name string) any {
	if policy, _ := q.Policy.(map[string]any); policy[name] != nil {
		return policy[name]
	}
	arguments, _ := q.Arguments.(map[string]any)
	return arguments["x-"+name]
}
