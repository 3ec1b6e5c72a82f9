package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/streams"
)

// placeReport is a reader's place in one stream or partition.
type placeReport struct {
	Reader string `json:"reader"`
	extentReport
	// Next is where the reader resumes, or nil if it has no checkpoint.
	Next *uint64 `json:"next"`
	// Index is how many messages of the bundle at Next the reader has passed.
	Index int    `json:"index,omitempty"`
	Lag   uint64 `json:"lag"`
	// Time is set by --watch.
	Time time.Time `json:"time,omitzero"`

	pastEnd bool
}

func reportPlaces(reader string, places []streams.Place) []placeReport {
	reports := make([]placeReport, len(places))
	for i, place := range places {
		reports[i] = reportPlace(reader, place)
	}
	return reports
}

func reportPlace(reader string, place streams.Place) placeReport {
	report := placeReport{Reader: reader, extentReport: reportExtent(place.Extent), Lag: place.Lag}
	if c := place.Checkpoint; c != nil {
		report.Next = &c.Next
		if c.Passed == 0 { // or else the bundle lies there
			report.Index = c.Index
		}
		// A stream that retention has emptied shows no end.
		report.pastEnd = place.Next > 0 && (c.Next > place.Next || c.Next == place.Next && c.Index > 0)
	}
	return report
}

func (r placeReport) nextCell() any {
	if r.Index > 0 {
		return fmt.Sprintf("%d:%d", *r.Next, r.Index)
	}
	return r.Next
}

// warnIfPastEnd tells of a lag of zero that is no good news.
func (a *app) warnIfPastEnd(r placeReport) {
	if r.pastEnd {
		a.console.Notef("runnel: warning: %q is at offset %d, past the end of %q: it was set too far, or the stream was created again", r.Reader, *r.Next, r.Stream)
	}
}

// placeTable has a row for each of a reader's reports, and a total if there are several.
func placeTable(reports []placeReport) string {
	t := newTable("READER", "STREAM", "FIRST", "LAST", "NEXT", "LAG")
	var total uint64
	for _, r := range reports {
		t.add(r.Reader, r.Stream, r.First, r.Last, r.nextCell(), r.Lag)
		total += r.Lag
	}
	if len(reports) > 1 {
		t.add(reports[0].Reader, "(total)", "", "", "", total)
	}
	return t.String()
}

const runningReaderHelp = `The reader may be running. A --single-active group then carries on from the new
place, and any other reader stops, to start there next time.`

func (a *app) offsetsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "offsets",
		Short: "Show, move or delete a named reader's checkpoint",
		Long: `Show, move or delete a named reader's checkpoint. NEXT is the offset at which the
reader resumes, or OFFSET:INDEX inside a bundle.`,
		Example: `  runnel offsets get events billing
  runnel offsets set events billing 2h
  runnel offsets skip events billing`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("want get, set, skip or delete") },
	}
	cmd.AddCommand(a.offsetsGetCommand(), a.offsetsSetCommand(), a.offsetsSkipCommand(), a.offsetsDeleteCommand())
	return cmd
}

func (a *app) offsetsGetCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:     "get STREAM READER",
		Short:   "Show where a reader resumes",
		Example: `  runnel offsets get events billing --format json`,
		Args:    arguments("STREAM", "READER"),
	}
	reportFlag(cmd, &format)
	return a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		places, err := client.Checkpoints(ctx, ref)
		if err != nil {
			return err
		}
		reports := reportPlaces(ref.Name, places)
		err = show(a, format, placeTable(reports), reports...)
		for _, r := range reports {
			a.warnIfPastEnd(r)
		}
		return err
	})
}

type checkpointWork func(context.Context, *streams.Client, streams.ReaderRef) error

// onReader makes cmd run work for the reader that its first two arguments name.
func (a *app) onReader(cmd *cobra.Command, work checkpointWork) *cobra.Command {
	var openStore storeOpener
	storeFlag(cmd, &openStore)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withClient(cmd.Context(), func(client *streams.Client) error {
			store, err := openStore(client)
			if err != nil {
				return err
			}
			return work(cmd.Context(), client, streams.ReaderRef{Stream: args[0], Name: args[1], Store: store})
		})
	}
	return cmd
}
