package exporter

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/runnel/runnel/internal/cli/management"
)

func (c *collector) queue(ctx context.Context, name string) (q management.Stream, err error) {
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
func report(s management.Stream, put func(metric, float64)) {
	if s.Segments != nil {
		put(segments, float64(*s.Segments))
		put(estimatedSize, float64(*s.EstimatedBytes()))
	}
	if s.Consumers != nil {
		put(consumers, float64(*s.Consumers))
	}
	limits := s.Retention()
	if limits.SegmentBytes > 0 {
		put(segmentLimit, float64(limits.SegmentBytes))
	}
	if limits.MaxBytes > 0 {
		put(sizeLimit, float64(limits.MaxBytes))
	}
	if limits.MaxAge > 0 {
		put(ageLimit, limits.MaxAge.Seconds())
	}
}
