package cli

import (
	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/transfer"
	"github.com/runnel/runnel/internal/deadletter"
)

func (a *app) redriveCommand() *cobra.Command {
	var (
		o       transferOptions
		redrive transfer.Redrive
	)
	cmd := &cobra.Command{
		Use:   "redrive STREAM READER DESTINATION",
		Short: "Send a reader's parked messages on to a stream",
		Long: `Send the messages that a reader of STREAM has parked to DESTINATION, each exactly
once. With --rejected, send those that it has rejected instead. For READER, "-" stands
for the readers without a name.

A message counts as done only once the broker has confirmed it, so run the same
command again after any failure. To see the messages first, read STREAM.parked or
STREAM.dlq.

DESTINATION may be STREAM itself. Then all its readers get the messages again.`,
		Example: `  runnel redrive orders billing orders-retry
  runnel redrive orders billing orders --rejected`,
		Args:              arguments("STREAM", "READER", "DESTINATION"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if redrive.Reader = args[1]; redrive.Reader == "" {
				return usagef("READER is empty; write %s for the readers without a name", deadletter.Unnamed)
			}
			switch set := a.EnvironmentToURL != ""; {
			case o.fromEnvironment && !set:
				return usagef("--to-env needs %s", toURLVariable)
			case set && !o.fromEnvironment && o.toURL == "": // it may be left over from a copy
				a.console.Notef("the destination is on the source's broker, as %s counts only with --to-env", toURLVariable)
			}
			return a.withBothEnds(cmd.Context(), args[0], args[2], o, func(config transfer.Config) error {
				redrive.Config = config
				stopProgress := a.console.Progress(counting("sent", redrive.Stored.Load))
				err := redrive.Run(cmd.Context())
				stopProgress()
				if err == nil && redrive.Stored.Load() == 0 {
					a.console.Notef("nothing of %q is waiting in %q", redrive.Reader, redrive.Source())
					return nil
				}
				return a.reportTransfer(err, "sent", &redrive.Counts, args[2])
			})
		},
	}
	o.addTo(cmd, "the source's")
	cmd.Flags().BoolVar(&o.fromEnvironment, "to-env", false, "take that URL from $"+toURLVariable+", to keep its password out of the arguments")
	cmd.MarkFlagsMutuallyExclusive("to-url", "to-env")
	cmd.Flags().BoolVar(&redrive.Rejected, "rejected", false, "send the rejected messages, from STREAM.dlq")
	routeFlag(cmd, &redrive.Route)
	return cmd
}
