package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/notation"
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

func reportPlaces(ctx context.Context, client *streams.Client, ref streams.ReaderRef) ([]placeReport, error) {
	places, err := client.Checkpoints(ctx, ref)
	reports := make([]placeReport, len(places))
	for i, place := range places {
		reports[i] = placeReport{Reader: ref.Name, extentReport: reportExtent(place.Extent), Lag: place.Lag}
		if c := place.Checkpoint; c != nil {
			reports[i].Next = &c.Next
			if c.Passed == 0 { // or else the bundle lies there
				reports[i].Index = c.Index
			}
			// A stream that retention has emptied shows no end.
			reports[i].pastEnd = place.Next > 0 && (c.Next > place.Next || c.Next == place.Next && c.Index > 0)
		}
	}
	return reports, err
}

func (r placeReport) nextCell() any {
	if r.Index > 0 {
		return fmt.Sprintf("%d:%d", *r.Next, r.Index)
	}
	return r.Next
}

// showPlaces adds a warning for each lag of zero that is no good news.
func (a *app) showPlaces(format, table string, reports []placeReport) error {
	err := show(a, format, table, reports...)
	for _, r := range reports {
		if r.pastEnd {
			a.console.Notef("runnel: warning: %q is at offset %d, past the end of %q: it was set too far, or the stream was created again", r.Reader, *r.Next, r.Stream)
		}
	}
	return err
}

// placeTable has a row for each report, and a total for each reader of several
// partitions. A reader's reports are next to each other.
func placeTable(reports []placeReport) string {
	t := newTable("READER", "STREAM", "FIRST", "LAST", "NEXT", "LAG")
	var total, rows uint64
	for i, r := range reports {
		t.add(r.Reader, r.Stream, r.First, r.Last, r.nextCell(), r.Lag)
		total, rows = total+r.Lag, rows+1
		if i+1 == len(reports) || reports[i+1].Reader != r.Reader {
			if rows > 1 {
				t.add(r.Reader, "(total)", "", "", "", total)
			}
			total, rows = 0, 0
		}
	}
	return t.String()
}

func (a *app) offsetsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "offsets",
		Short: "Show, move or delete a named reader's checkpoint",
		Long: `Show, move or delete a named reader's checkpoint. NEXT is the offset at which the
reader resumes, or OFFSET:INDEX inside a bundle. Stop a reader before you change
its checkpoint.`,
		Example: `  runnel offsets get events billing
  runnel offsets set events billing 2h`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("want get, set or delete") },
	}
	var to streams.Position
	set := a.checkpointCommand(&cobra.Command{
		Use:   "set STREAM READER POSITION",
		Short: "Move a stopped reader, to replay or to skip",
		Long: `Move a stopped reader to a POSITION: first, last, next, an offset, or a time as in
"runnel read". For an offset in a super stream, give one partition as STREAM.`,
		Example: `  runnel offsets set events billing first
  runnel offsets set events billing "2026-01-02 15:04"
  runnel offsets set orders-3 billing 41200`,
		Args: arguments("STREAM", "READER", "POSITION"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if to, err = notation.Start(args[2], time.Now()); err != nil {
				return usagef("position %q: %w", args[2], err)
			}
			return nil
		},
	}, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		return client.SetCheckpoint(ctx, ref, to)
	})
	get := a.checkpointCommand(&cobra.Command{
		Use:     "get STREAM READER",
		Short:   "Show where a reader resumes",
		Example: `  runnel offsets get events billing --format json`,
		Args:    arguments("STREAM", "READER"),
	}, nil)
	cmd.AddCommand(get, set, a.offsetsDeleteCommand())
	return cmd
}

type checkpointWork func(context.Context, *streams.Client, streams.ReaderRef) error

// checkpointCommand makes cmd show a reader's places, after change if there is one.
func (a *app) checkpointCommand(cmd *cobra.Command, change checkpointWork) *cobra.Command {
	var format string
	reportFlag(cmd, &format)
	return a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		if change != nil {
			if err := change(ctx, client, ref); err != nil {
				return err
			}
		}
		reports, err := reportPlaces(ctx, client, ref)
		if err != nil {
			return err
		}
		return a.showPlaces(format, placeTable(reports), reports)
	})
}

func (a *app) offsetsDeleteCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "delete STREAM READER",
		Short: "Make a stopped reader start afresh",
		Long: `Delete a stopped reader's checkpoint. It also works after the stream is deleted,
for a super stream by naming each partition.`,
		Example: `  runnel offsets delete events billing`,
		Args:    arguments("STREAM", "READER"),
	}
	reportFlag(cmd, &format)
	return a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		if err := client.DeleteCheckpoint(ctx, ref); err != nil {
			return err
		}
		a.console.Notef("%q now has no checkpoint in %q", ref.Name, ref.Stream)
		return show(a, format, "", map[string]any{"reader": ref.Name, "stream": ref.Stream, "next": nil})
	})
}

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
