package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/backlog"
	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

const (
	shortestInterval = 100 * time.Millisecond
	slowAnswer       = 5 * time.Second
)

// lagReport is a place, and what is left after it.
type lagReport struct {
	placeReport
	// LagSeconds is the age of the oldest message left, or nil if that could not be found.
	LagSeconds *uint64 `json:"lag_seconds"`
	Overtaken  bool    `json:"overtaken,omitempty"`

	// of is the stream or super stream that was asked for.
	of      string
	unknown error
}

// lagRun is one run of the command.
type lagRun struct {
	*app
	format    string
	openStore storeOpener
	source    catalogSource
	meter     *backlog.Meter
	// noted has the notes that --watch need not repeat.
	noted sync.Map
}

func (a *app) lagCommand() *cobra.Command {
	var (
		run      = &lagRun{app: a, meter: backlog.NewMeter()}
		watch    bool
		interval time.Duration
	)
	cmd := &cobra.Command{
		Use:   "lag [STREAM] [READER...]",
		Short: "Show how far named readers are behind",
		Long: `Show how far each reader is behind. LAG is the offsets between its checkpoint and
the end of the stream, and AGE is how long ago the oldest of them was stored.
Offsets have gaps, so there may be fewer messages. A bundle takes one offset, so
with bundles there are many more. A reader without a checkpoint has "-" for NEXT,
and lags by the whole stream. Nothing is written to the broker.

With --management-url, leave out the readers to see all of a stream's, and the
stream too to see all in the virtual host.`,
		Example: `  runnel lag events billing search
  runnel lag orders billing --watch --interval 5s
  runnel lag --management-url http://guest:guest@localhost:15672`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("interval") && (!watch || interval < shortestInterval) {
				return usagef("--interval needs --watch, and must be at least %v", shortestInterval)
			}
			err := run.prepare(cmd, args, func(measure lagMeasure) error {
				if watch {
					return run.watch(cmd.Context(), interval, measure)
				}
				reports, err := measure()
				if len(reports) == 0 {
					return err
				}
				return cmp.Or(run.show(lagTable(reports), reports), err)
			})
			if watch {
				return endless(err)
			}
			return err
		},
	}
	reportFlag(cmd, &run.format)
	storeFlag(cmd, &run.openStore)
	run.source = a.catalogFlag(cmd)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "report again and again, until Ctrl-C")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "the `TIME` between reports")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return cmd
}

// lagMeasure may return the reports of some streams beside the failure of another.
type lagMeasure func() ([]lagReport, error)

// prepare connects, and gives use the way to measure the readers that the arguments mean.
func (r *lagRun) prepare(cmd *cobra.Command, args []string, use func(lagMeasure) error) error {
	ctx := cmd.Context()
	if len(args) < 2 {
		switch api, err := management.Of(cmd); {
		case err != nil:
			return err
		case api == nil:
			return usagef("%s is missing; name it, or give --management-url to see them all", []string{"STREAM", "READER"}[len(args)])
		case cmd.Flag("store").Value.String() != "stream":
			return usagef("with --store, name the stream and its readers")
		}
		return r.withClient(ctx, func(client *streams.Client) error {
			return use(func() ([]lagReport, error) { return r.measureAll(ctx, client, args) })
		})
	}
	catalog, err := r.optionalCatalog(cmd, r.source)
	if err != nil {
		return err
	}
	return r.withClient(ctx, func(client *streams.Client) error {
		store, err := r.openStore(client)
		if err != nil {
			return err
		}
		client = r.informed(client, catalog)
		return use(func() ([]lagReport, error) {
			store := store
			if store == nil && catalog != nil {
				// Without it, only the offsets that other clients track are missed, and only over AMQP.
				if users, _ := catalog.Users(ctx, client.Transport(), args[0]); len(users.Readers) > 0 {
					store = users.Readers[0].Store
				}
			}
			var readers []streams.ReaderRef
			for _, name := range args[1:] {
				readers = append(readers, streams.ReaderRef{Stream: args[0], Name: name, Store: store})
			}
			reports, err := r.measure(ctx, client, readers)
			if err != nil {
				return nil, err
			}
			return reports, nil
		})
	})
}

// measureAll finds the readers of the streams that are named, or else of all.
func (r *lagRun) measureAll(ctx context.Context, client *streams.Client, names []string) ([]lagReport, error) {
	catalog, err := r.source(ctx)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		names = catalog.Whole()
	}
	client = r.informed(client, catalog)
	reports := make([][]lagReport, len(names))
	err = r.forEachStream(ctx, names, func(i int) error {
		users, err := catalog.Users(ctx, client.Transport(), names[i])
		if err != nil {
			return withManagementCode(err)
		}
		for _, name := range users.UnknownReaders {
			r.noteOnce(fmt.Sprintf("runnel: warning: %q has a reader that is known only as %q; give its whole name to see its lag", names[i], name))
		}
		reports[i], err = r.measure(ctx, client, users.Readers)
		return err
	})
	all := slices.Concat(reports...)
	if len(all) == 0 && err == nil {
		r.noteOnce("found no named reader with a checkpoint on the broker")
	}
	return all, err
}

// measure leaves out the readers that fail, and returns why they did.
func (r *lagRun) measure(ctx context.Context, client *streams.Client, readers []streams.ReaderRef) (reports []lagReport, failures error) {
	for _, ref := range readers {
		places, err := client.Checkpoints(ctx, ref)
		failures = errors.Join(failures, err)
		if isAny(err, streams.ErrUnavailable, streams.ErrStreamNotFound) {
			break // the others would fare no better
		}
		for i, left := range r.meter.Measure(ctx, client.Transport(), ref.Name, places) {
			report := lagReport{placeReport: reportPlace(ref.Name, places[i]), Overtaken: left.Overtaken, of: ref.Stream, unknown: left.Err}
			if left.Err == nil {
				report.LagSeconds = new(uint64(left.Age.Seconds()))
			}
			reports = append(reports, report)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return reports, failures
}

func (r *lagRun) noteOnce(text string) {
	if _, noted := r.noted.LoadOrStore(text, true); !noted {
		r.console.Notef("%s", text)
	}
}

// show adds a warning for each lag that is worse than it looks.
func (r *lagRun) show(text string, reports []lagReport) error {
	err := show(r.app, r.format, text, reports...)
	for _, report := range reports {
		r.warnIfPastEnd(report.placeReport)
		if report.Overtaken {
			r.console.Notef("runnel: warning: retention has overtaken %q in %q, and removed messages from offset %d on that it had not handled",
				report.Reader, report.Stream, *report.Next)
		}
		if report.unknown != nil {
			r.console.Notef("runnel: warning: %v", report.unknown)
		}
	}
	return err
}

// lagTable has a row for each report, and a total for each reader of several partitions.
// A reader's reports are next to each other.
func lagTable(reports []lagReport) string {
	t := newTable("READER", "STREAM", "FIRST", "LAST", "NEXT", "LAG", "AGE")
	total, rows := lagReport{LagSeconds: new(uint64)}, 0
	for i, r := range reports {
		t.add(r.Reader, r.Stream, r.First, r.Last, r.nextCell(), r.Lag, r.ageCell())
		total.Lag, total.Overtaken, rows = total.Lag+r.Lag, total.Overtaken || r.Overtaken, rows+1
		if r.LagSeconds == nil || total.LagSeconds != nil && *r.LagSeconds > *total.LagSeconds {
			total.LagSeconds = r.LagSeconds
		}
		if i+1 == len(reports) || reports[i+1].Reader != r.Reader || reports[i+1].of != r.of {
			if rows > 1 {
				t.add(r.Reader, "(total)", "", "", "", total.Lag, total.ageCell())
			}
			total, rows = lagReport{LagSeconds: new(uint64)}, 0
		}
	}
	return t.String()
}

func (r lagReport) ageCell() string {
	text := "?"
	if r.LagSeconds != nil {
		parts := ageParts(*r.LagSeconds)
		text = strings.Join(parts[:min(len(parts), 2)], "")
	}
	if r.Overtaken {
		text += " (overtaken)"
	}
	return text
}

// watch outlasts a broker that is away, which is when people watch.
func (r *lagRun) watch(ctx context.Context, interval time.Duration, measure lagMeasure) error {
	const clearScreen = "\x1b[H\x1b[J"
	layout := "%s\n%s\n"
	if r.StdoutIsTerminal && r.CanRedraw {
		layout = clearScreen + "%s\n%s"
	}
	for measured := false; ; {
		slow := time.AfterFunc(slowAnswer, func() { r.console.Notef("runnel: warning: no answer for %v, still trying", slowAnswer) })
		reports, err := measure()
		slow.Stop()
		measured = measured || err == nil || len(reports) > 0
		if len(reports) > 0 && ctx.Err() == nil {
			now := time.Now().Truncate(time.Second)
			for i := range reports {
				reports[i].Time = now
			}
			if err := r.show(fmt.Sprintf(layout, now.Format(time.RFC3339), lagTable(reports)), reports); err != nil {
				return err
			}
		}
		switch {
		case err == nil || ctx.Err() != nil:
		// A broker that is starting can deny that a stream or a user exists.
		case measured || errors.Is(err, streams.ErrUnavailable):
			r.console.Notef("runnel: warning: %v", err)
		default:
			return err
		}
		if wake.Sleep(ctx, interval) != nil {
			return nil
		}
	}
}
