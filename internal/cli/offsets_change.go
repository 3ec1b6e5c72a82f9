package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/internal/deadletter"
	"github.com/runnel/runnel/streams"
)

// changeOptions are the flags of the commands that change a checkpoint.
type changeOptions struct {
	format string
	dryRun bool
}

func (o *changeOptions) addTo(cmd *cobra.Command) {
	reportFlag(cmd, &o.format)
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "show what would happen, and change nothing")
}

func (o *changeOptions) verb(done, planned string) string {
	if o.dryRun {
		return "would " + planned
	}
	return done
}

func (a *app) offsetsSetCommand() *cobra.Command {
	var (
		o    changeOptions
		text string
		to   streams.Position
	)
	cmd := &cobra.Command{
		Use:   "set STREAM READER POSITION",
		Short: "Move a reader, to replay or to pass over messages",
		Long: `Move a reader to a POSITION: first, last, next, an offset, or a time as in
"runnel read". For an offset in a super stream, give one partition as STREAM.
The old place goes to standard error, and the new one to standard output.

` + runningReaderHelp,
		Example: `  runnel offsets set events billing first
  runnel offsets set events billing "yesterday 14:00" --dry-run
  runnel offsets set orders-3 billing 41200`,
		Args: arguments("STREAM", "READER", "POSITION"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			text = args[2]
			if to, err = notation.Start(text, time.Now()); err != nil {
				return usagef("position %q: %w", text, err)
			}
			return nil
		},
	}
	o.addTo(cmd)
	return a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		before, watched, err := a.oldPlaces(ctx, client, ref)
		if err != nil {
			return err
		}
		var after []streams.Place
		if o.dryRun {
			after, err = client.Locate(ctx, ref.Stream, to)
		} else if err = client.SetCheckpoint(ctx, ref, to); err == nil {
			after, err = client.Checkpoints(ctx, ref)
		}
		if err == nil && !o.dryRun {
			err = a.checkChangeHolds(ctx, client, ref.Name, watched)
		}
		if err != nil {
			return err
		}
		for _, old := range before {
			if old.Checkpoint != nil {
				a.console.Notef("%s %q in %q from %s", o.verb("moved", "move"), ref.Name, old.Stream, placeText(old))
			}
		}
		if before != nil && !slices.ContainsFunc(before, hasCheckpoint) {
			a.console.Notef("runnel: warning: %q had no checkpoint in %q, so this %s one; if the reader has run before, check its name and --store",
				ref.Name, ref.Stream, o.verb("made", "make"))
		}
		a.warnOfPosition(text, after[0].Extent)
		return a.showChange(o.format, ref.Name, after)
	})
}

// oldPlaces returns none for a checkpoint that cannot be read, as changing it is the remedy.
// It also returns the partitions where a reader may take no notice of the change.
func (a *app) oldPlaces(ctx context.Context, client *streams.Client, ref streams.ReaderRef) (_ []streams.Place, watched []string, _ error) {
	places, err := client.Checkpoints(ctx, ref)
	if err == nil || ctx.Err() != nil || isAny(err, streams.ErrStreamNotFound, streams.ErrInvalidConfig, streams.ErrUnavailable) {
		return places, a.warnIfUnfenced(ctx, client, ref, places), err
	}
	a.console.Notef("runnel: warning: the old place is not known: %v", err)
	return nil, nil, nil
}

func hasCheckpoint(p streams.Place) bool { return p.Checkpoint != nil }

func placeText(p streams.Place) string {
	if r := reportPlace("", p); r.Index > 0 {
		return fmt.Sprintf("offset %d, index %d", *r.Next, r.Index)
	}
	return fmt.Sprintf("offset %d", p.Checkpoint.Next)
}

// warnOfPosition needs the extent only for an offset, which only one stream or partition has.
func (a *app) warnOfPosition(text string, extent streams.Extent) {
	now := time.Now()
	offset, isOffset := notation.Offset(text)
	t, err := notation.Time(text, now)
	switch {
	case err == nil && t.After(now):
		a.console.Notef("runnel: warning: %s lies in the future, so the place is the present end, and all that comes from now on is read", showTime(t, now))
	case isOffset && offset > extent.Next:
		a.console.Notef("runnel: warning: offset %d is past the end, and the reader passes over all messages below it: %s%s",
			offset, holdings(extent), unixTimeHint(offset))
	case isOffset && offset < extent.First:
		a.console.Notef("runnel: warning: offset %d is before the oldest message, so the reader may stop and report a loss: %s",
			offset, holdings(extent))
	}
}

func (a *app) showChange(format, reader string, places []streams.Place) error {
	reports := reportPlaces(reader, places)
	return show(a, format, placeTable(reports), reports...)
}

// spellAges rewrites a POSITION such as -10m, which would pass for flags.
func spellAges(root *cobra.Command, args []string) []string {
	if cmd, _, err := root.Find(args); err != nil || cmd.CommandPath() != "runnel offsets set" {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		if age, signed := strings.CutPrefix(arg, "-"); signed {
			if _, err := notation.Age(age); err == nil {
				args[i] = age
			}
		}
	}
	return args
}

func (a *app) offsetsSkipCommand() *cobra.Command {
	var (
		o      changeOptions
		config streams.SkipConfig
	)
	cmd := &cobra.Command{
		Use:   "skip STREAM READER",
		Short: "Move a reader past its next message",
		Long: `Move a reader past the one message that it would get next, and say which that was.
If the reader has filters, give the same ones. In a super stream, give one
partition as STREAM, unless the reader is behind in only one.

` + runningReaderHelp,
		Example: `  runnel offsets skip events billing --dry-run
  runnel offsets skip orders-3 billing --filter eu`,
		Args: arguments("STREAM", "READER"),
		PreRunE: func(*cobra.Command, []string) error {
			if config.MatchUnfiltered && len(config.Filters) == 0 {
				return usagef("--match-unfiltered needs --filter")
			}
			return nil
		},
	}
	o.addTo(cmd)
	cmd.Flags().StringArrayVar(&config.Filters, "filter", nil, "a filter `VALUE` of the reader's; may be repeated")
	cmd.Flags().BoolVar(&config.MatchUnfiltered, "match-unfiltered", false, "the reader also takes messages that have no filter value")
	cmd.Flags().BoolVar(&config.OwnCopies, "own-copies", false, "in STREAM.parked or STREAM.dlq, the reader takes only the copies that it made, as redrive does")
	return a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		config.DryRun = o.dryRun
		_, watched, err := a.oldPlaces(ctx, client, ref)
		if err == nil && !cmd.Flags().Changed("own-copies") {
			err = refuseOthersCopy(ctx, client, ref, config)
		}
		if err != nil {
			return err
		}
		skipped, err := client.SkipMessage(ctx, ref, config)
		if errors.Is(err, streams.ErrFenced) {
			return fmt.Errorf("%w; the reader is making progress, so nothing was skipped", err)
		}
		if err == nil && !o.dryRun {
			err = a.checkChangeHolds(ctx, client, ref.Name, slices.DeleteFunc(watched, func(name string) bool { return name != skipped.After.Stream }))
		}
		if err != nil {
			return err
		}
		a.console.Notef("%s %s", o.verb("skipped", "skip"), describeMessage(skipped.Message))
		a.console.Notef("%s %q in %q from %s", o.verb("moved", "move"), ref.Name, skipped.Before.Stream, placeText(skipped.Before))
		return a.showChange(o.format, ref.Name, []streams.Place{skipped.After})
	})
}

// refuseOthersCopy asks which kind of reader it is, where that decides which message is next.
func refuseOthersCopy(ctx context.Context, client *streams.Client, ref streams.ReaderRef, config streams.SkipConfig) error {
	if !strings.HasSuffix(ref.Stream, deadletter.Parked) && !strings.HasSuffix(ref.Stream, deadletter.Rejected) {
		return nil
	}
	config.DryRun = true
	next, err := client.SkipMessage(ctx, ref, config)
	if err != nil {
		return err
	}
	if parker, isCopy := next.Message.Headers[deadletter.ReaderHeader].(string); isCopy && parker != deadletter.Parker(ref.Name) {
		return usagef("the next message in %q was set aside by the reader %q; add --own-copies if %q passes over it, "+
			"as redrive and a reader with Parked do, or --own-copies=false if it reads them all", ref.Stream, parker, ref.Name)
	}
	return nil
}

func describeMessage(m *streams.Message) string {
	text := fmt.Sprintf("the message at offset %d", m.Offset)
	if m.Index > 0 {
		text += fmt.Sprintf(", index %d,", m.Index)
	}
	text += fmt.Sprintf(" of %q (", m.Stream)
	if m.Key != "" {
		text += fmt.Sprintf("key %q, ", m.Key)
	}
	if m.Filter != "" {
		text += fmt.Sprintf("filter %q, ", m.Filter)
	}
	return text + fmt.Sprintf("%s): %.60q", notation.FormatSize(int64(len(m.Body))), m.Body)
}

func (a *app) offsetsDeleteCommand() *cobra.Command {
	var o changeOptions
	cmd := &cobra.Command{
		Use:   "delete STREAM READER",
		Short: "Make a reader start afresh",
		Long: `Delete a reader's checkpoint. It also works after the stream is deleted, for a
super stream by naming each partition.

` + runningReaderHelp,
		Example: `  runnel offsets delete events billing`,
		Args:    arguments("STREAM", "READER"),
	}
	o.addTo(cmd)
	return a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		before, watched, err := a.oldPlaces(ctx, client, ref)
		if errors.Is(err, streams.ErrStreamNotFound) {
			err = nil
		}
		if err == nil && !o.dryRun {
			if err = client.DeleteCheckpoint(ctx, ref); err == nil {
				err = a.checkChangeHolds(ctx, client, ref.Name, watched)
			}
		}
		if err != nil {
			return err
		}
		for _, old := range before {
			if old.Checkpoint != nil {
				a.console.Notef("%s the checkpoint of %q in %q, at %s", o.verb("deleted", "delete"), ref.Name, old.Stream, placeText(old))
			}
		}
		if before != nil && !slices.ContainsFunc(before, hasCheckpoint) {
			a.console.Notef("runnel: warning: %q had no checkpoint in %q; if the reader has run before, check its name and --store", ref.Name, ref.Stream)
		}
		a.console.Notef("%q %s no checkpoint in %q", ref.Name, o.verb("now has", "have"), ref.Stream)
		return show(a, o.format, "", map[string]any{"reader": ref.Name, "stream": ref.Stream, "next": nil})
	})
}
