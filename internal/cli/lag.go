package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

const (
	shortestInterval = 100 * time.Millisecond
	slowAnswer       = 5 * time.Second
)

func (a *app) lagCommand() *cobra.Command {
	var (
		format   string
		watch    bool
		interval time.Duration
	)
	cmd := &cobra.Command{
		Use:   "lag STREAM READER...",
		Short: "Show how far named readers are behind",
		Long: `Show how many offsets lie between each reader's checkpoint and the end of the
stream. Offsets have gaps, so there may be fewer messages. A bundle takes one
offset, so with bundles there are many more. A reader without a checkpoint has
"-" for NEXT, and lags by the whole stream. Nothing is written to the broker.`,
		Example: `  runnel lag events billing search
  runnel lag orders billing --watch --interval 5s`,
		Args: arguments("STREAM", "READER..."),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("interval") && (!watch || interval < shortestInterval) {
				return usagef("--interval needs --watch, and must be at least %v", shortestInterval)
			}
			return nil
		},
	}
	reportFlag(cmd, &format)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "report again and again, until Ctrl-C")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "the `TIME` between reports")
	a.onReader(cmd, func(ctx context.Context, client *streams.Client, ref streams.ReaderRef) error {
		measure := func() (all []placeReport, err error) {
			for _, ref.Name = range cmd.Flags().Args()[1:] {
				reports, err := reportPlaces(ctx, client, ref)
				if err != nil {
					return nil, err
				}
				all = append(all, reports...)
			}
			return all, nil
		}
		if watch {
			return a.watchLag(ctx, format, interval, measure)
		}
		reports, err := measure()
		if err != nil {
			return err
		}
		return a.showPlaces(format, placeTable(reports), reports)
	})
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if watch {
			return endless(run(cmd, args))
		}
		return run(cmd, args)
	}
	return cmd
}

// watchLag outlasts a broker that is away, which is when people watch.
func (a *app) watchLag(ctx context.Context, format string, interval time.Duration, measure func() ([]placeReport, error)) error {
	const clearScreen = "\x1b[H\x1b[J"
	layout := "%s\n%s\n"
	if a.StdoutIsTerminal && a.CanRedraw {
		layout = clearScreen + "%s\n%s"
	}
	for measured := false; ; {
		slow := time.AfterFunc(slowAnswer, func() { a.console.Notef("runnel: warning: no answer for %v, still trying", slowAnswer) })
		reports, err := measure()
		slow.Stop()
		switch {
		case ctx.Err() != nil:
		case err == nil:
			measured = true
			now := time.Now().Truncate(time.Second)
			for i := range reports {
				reports[i].Time = now
			}
			if err := a.showPlaces(format, fmt.Sprintf(layout, now.Format(time.RFC3339), placeTable(reports)), reports); err != nil {
				return err
			}
		// A broker that is starting can deny that a stream or a user exists.
		case measured || errors.Is(err, streams.ErrUnavailable):
			a.console.Notef("runnel: warning: %v", err)
		default:
			return err
		}
		if wake.Sleep(ctx, interval) != nil {
			return nil
		}
	}
}
