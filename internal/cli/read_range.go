package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/streams"
)

// checkRange notes what looks like a mistake in --from and --until, and reports whether
// that explains an empty result. It also brings an --until past the end back to that.
func (a *app) checkRange(ctx context.Context, client *streams.Client, stream string, o *readOptions) (noted bool, err error) {
	if note := o.backwardRange(time.Now()); note != "" {
		a.console.Notef("%s", note)
		noted = true
	}
	_, fromOffset := notation.Offset(o.from)
	last, untilOffset := notation.Offset(o.until)
	if !fromOffset && !untilOffset {
		return noted, nil
	}
	// A reader waits for an offset that is yet to come, which only --follow asks for.
	bounds := untilOffset && !o.follow
	extents, err := client.Extents(ctx, stream)
	if err != nil && bounds {
		return false, err
	}
	if err != nil || extents[0].Stream != stream { // the reader will say what is wrong, if anything
		return noted, nil
	}
	if bounds && last >= extents[0].Next {
		o.config.Until = streams.End()
	}
	return noted || a.noteOffsetsPastEnd(o, extents[0]), nil
}

// noteNothingRead is for a reader that came to its end without a message.
func (a *app) noteNothingRead(ctx context.Context, client *streams.Client, stream string, o *readOptions) {
	switch {
	case o.config.Name != "": // it has caught up, which is no mistake
	case o.keys != nil && o.keys.keyless.Load() > 0:
		a.console.Notef("no message has the key %q, but %s had no key at all, as other clients store none; to see those, read %q without --key",
			o.keys.key, count(o.keys.keyless.Load(), "message"), stream)
	case o.keys != nil:
		a.console.Notef("no message in this range of %q has the key %q", stream, o.keys.key)
	case len(o.config.Filters) == 0 && (o.from != "first" || o.until != ""):
		note := "no message lies in this range"
		if extents, err := client.Extents(ctx, stream); err == nil && len(extents) == 1 {
			note += ": " + holdings(extents[0])
		}
		a.console.Notef("%s", note)
	}
}

// backwardRange says why --from and --until can hold nothing, whatever the stream holds.
func (o *readOptions) backwardRange(now time.Time) string {
	first, fromOffset := notation.Offset(o.from)
	last, untilOffset := notation.Offset(o.until)
	start, fromErr := notation.Time(o.from, now)
	end, untilErr := notation.Time(o.until, now)
	switch {
	case fromOffset && untilOffset && first > last:
		return fmt.Sprintf("the range is empty: --from %s lies after --until %s", o.from, o.until)
	case fromErr == nil && untilErr == nil && !start.Before(end):
		return fmt.Sprintf("the range is empty: --from %s is %s, which is not before --until %s, %s",
			o.from, showTime(start, now), o.until, showTime(end, now))
	case fromErr == nil && start.After(now):
		return fmt.Sprintf("--from %s is %s, which lies in the future, so reading starts at the present end", o.from, showTime(start, now))
	case !o.follow && o.config.Name == "" && o.config.From == streams.Next():
		return fmt.Sprintf("the range is empty: --from %s is the end of the stream; add --follow to wait for more", o.from)
	}
	return ""
}

func showTime(t, now time.Time) string { return t.In(now.Location()).Format("2006-01-02 15:04:05 MST") }

// unixTimeHint returns the rest of a sentence if an offset past the end looks like a recent
// Unix time, in seconds or milliseconds.
func unixTimeHint(offset uint64) string {
	const earliest, latest = 1e9, 4e9
	for _, seconds := range []uint64{offset, offset / 1000} {
		if seconds >= earliest && seconds < latest {
			return fmt.Sprintf("; a bare number is an offset, so for the Unix time write @%d", seconds)
		}
	}
	return ""
}

// noteOffsetsPastEnd tells of a --from that nothing has reached, and of a Unix time in either flag.
func (a *app) noteOffsetsPastEnd(o *readOptions, extent streams.Extent) (noted bool) {
	if first, ok := notation.Offset(o.from); ok && (first > extent.Next || first == extent.Next && !o.follow) {
		a.console.Notef("--from %d lies past the end: %s%s", first, holdings(extent), unixTimeHint(first))
		noted = true
	}
	if last, ok := notation.Offset(o.until); ok && last >= extent.Next && unixTimeHint(last) != "" {
		a.console.Notef("--until %d lies past the end: %s%s", last, holdings(extent), unixTimeHint(last))
	}
	return noted
}

func holdings(e streams.Extent) string {
	if e.First == e.Next {
		return fmt.Sprintf("%q is empty", e.Stream)
	}
	return fmt.Sprintf("%q holds the offsets %d to %d", e.Stream, e.First, e.Next-1)
}

// readProgress returns the status of a reader that has yet to run. Where the end is known, it
// has the share of the offsets that are passed, or of --count if that is further on.
func readProgress(ctx context.Context, client *streams.Client, reader *streams.Reader, o *readOptions, printed func() uint64) func() string {
	status, start := counting("read", printed), reader.Stats(ctx)
	ends, total := map[string]uint64{}, uint64(0)
	if last, isOffset := notation.Offset(o.until); isOffset && o.config.Until != streams.End() {
		ends[start.Stream] = last + 1
	} else if !o.follow {
		places, _ := client.Locate(ctx, start.Stream, o.config.Until) // without them there is only a count
		for _, place := range places {
			ends[place.Stream] = place.Checkpoint.Next
		}
	}
	left := func(stats streams.ReaderStats) (offsets uint64) {
		for _, p := range stats.Partitions {
			offsets += ends[p.Stream] - min(p.Position, ends[p.Stream])
		}
		return offsets
	}
	if !o.config.SingleActive { // or else other members take a part
		total = left(start)
	}
	return withPercentage(status, func() (done, of uint64) {
		if total > 0 {
			done = total - min(left(reader.Stats(ctx)), total)
		}
		if n := printed(); o.count > 0 && float64(n)*float64(total) >= float64(done)*float64(o.count) {
			return n, o.count
		}
		return done, total
	})
}
