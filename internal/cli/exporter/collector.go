package exporter

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/runnel/runnel/internal/cli/backlog"
	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/streams"
)

// collector asks the broker afresh at each scrape, so no value is ever stale.
type collector struct {
	streams    []string
	readers    []streams.ReaderRef
	timeout    time.Duration
	management *management.Client // nil without its URL
	vhost      string

	life   context.Context
	broker *connection
	log    *slog.Logger
	rates  rates
	meter  *backlog.Meter
}

// Describe names nothing, as the metrics depend on what the broker answers.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(samples chan<- prometheus.Metric) {
	out, start := sink(samples), time.Now()
	ctx, cancel := context.WithTimeout(c.life, c.timeout)
	defer cancel()

	// Each target has its own goroutine, so that one that hangs starves no other.
	client, dialErr := c.broker.get(ctx)
	var targets sync.WaitGroup
	ask := func(source, stream, reader string, get func() error) {
		err := dialErr
		if err == nil {
			err = get()
		}
		if err != nil && c.life.Err() == nil {
			c.log.Warn("scrape failed", "source", source, "stream", stream, "reader", reader, "error", err)
		}
		out.put(scrapeSuccess, oneIf(err == nil), source, stream, reader)
	}
	for _, stream := range c.streams {
		targets.Go(func() {
			var extents []streams.Extent
			ask("offsets", stream, "", func() (err error) {
				extents, err = client.Extents(ctx, stream)
				c.putExtents(out, stream, extents)
				return err
			})
			if c.management != nil {
				ask("management", stream, "", func() error { return c.putManagement(ctx, out, stream, extents) })
			}
		})
	}
	for _, ref := range c.readers {
		targets.Go(func() {
			var places []streams.Place
			ask("checkpoints", ref.Stream, ref.Name, func() (err error) {
				places, err = client.Checkpoints(ctx, ref)
				putPlaces(out, ref, places)
				return err
			})
			if len(places) > 0 {
				ask("backlog", ref.Stream, ref.Name, func() error {
					return putBacklogs(out, ref, places, c.meter.Measure(ctx, client.Transport(), ref.Name, places))
				})
			}
		})
	}
	targets.Wait()
	out.put(scrapeDuration, time.Since(start).Seconds())
}

func (c *collector) putExtents(out sink, stream string, extents []streams.Extent) {
	for _, e := range extents {
		out.put(firstOffset, float64(e.First), stream, e.Stream)
		out.put(endOffset, float64(e.Next), stream, e.Stream)
		rate, known := c.rates.observe(stream, e.Stream, sample{e.Next, time.Now()})
		if known {
			out.put(publishRate, rate, stream, e.Stream)
		}
	}
}

func putPlaces(out sink, ref streams.ReaderRef, places []streams.Place) {
	for _, p := range places {
		labels := []string{ref.Stream, p.Stream, ref.Name}
		out.put(readerLag, float64(p.Lag), labels...)
		out.put(hasCheckpoint, oneIf(p.Checkpoint != nil), labels...)
		if p.Checkpoint != nil {
			out.put(readerOffset, float64(p.Checkpoint.Next), labels...)
		}
	}
}

func putBacklogs(out sink, ref streams.ReaderRef, places []streams.Place, backlogs []backlog.Backlog) (err error) {
	for i, b := range backlogs {
		if err = cmp.Or(err, b.Err); b.Err == nil {
			labels := []string{ref.Stream, places[i].Stream, ref.Name}
			out.put(readerAge, b.Age.Seconds(), labels...)
			out.put(overtaken, oneIf(b.Overtaken), labels...)
		}
	}
	return err
}

func (c *collector) putManagement(ctx context.Context, out sink, stream string, partitions []streams.Extent) error {
	if len(partitions) == 0 {
		return errors.New("the stream's partitions are not known")
	}
	queues := make([]management.Stream, len(partitions))
	for i, p := range partitions {
		var err error
		if queues[i], err = c.queue(ctx, p.Stream); err != nil {
			return err
		}
	}
	for i, q := range queues {
		report(q, func(m metric, value float64) { out.put(m, value, stream, partitions[i].Stream) })
	}
	return nil
}
