package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/internal/cli/transfer"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

type copyOptions struct {
	transferOptions
	follow, force bool
	readers       readerChoice
}

func (a *app) copyCommand() *cobra.Command {
	var o copyOptions
	cmd := &cobra.Command{
		Use:   "copy SOURCE DESTINATION",
		Short: "Copy a stream exactly once, also to another broker",
		Long: `Copy a stream's messages to another stream, each exactly once and in order. A super
stream is copied partition to partition. Declare the destination first.

The copy stops at the source's present end, or with --follow goes on for ever. Run
the same command again to resume, or to copy what has been added since.

--readers and --reader also carry named readers' places over, so that each goes on
in the destination with the first message that it has not handled. Stop them first.`,
		Example: `  runnel copy events events-2026
  export ` + toURLVariable + `=rabbitmq-stream://new-broker
  runnel copy orders orders --follow
  runnel copy orders orders --reader billing --reader search
  runnel copy geo geo --binding-keys amer,emea,apac`,
		Args:              arguments("SOURCE", "DESTINATION"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.fromEnvironment = true
			err := a.withBothEnds(cmd.Context(), args[0], args[1], o.transferOptions, func(config transfer.Config) error {
				return a.copy(cmd.Context(), config, o)
			})
			if o.follow {
				return endless(err)
			}
			return err
		},
	}
	o.addTo(cmd, "$"+toURLVariable+", or else the source's")
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "wait for more messages at the end")
	cmd.Flags().BoolVar(&o.force, "force", false, "copy everything if an earlier copy's checkpoint is gone")
	a.readerChoiceFlags(cmd, &o.readers)
	return cmd
}

func (a *app) copy(ctx context.Context, config transfer.Config, o copyOptions) error {
	c, err := transfer.NewCopy(ctx, config)
	if missing, is := errors.AsType[*transfer.NoDestination](err); is && !errors.Is(err, streams.ErrNotStream) {
		return fmt.Errorf("%w\nto create it with the retention that you want, run this on its broker: runnel declare %s --max-age AGE%s",
			err, console.ShellWord(config.To.Stream), layoutFlags(config.From.Stream, missing.Partitions))
	}
	if err != nil {
		return err
	}
	c.Force = o.force
	readers, unknown, err := a.chooseReaders(ctx, c, o.readers)
	if err != nil {
		return err
	}
	if err := c.Prepare(ctx); err != nil {
		return err
	}

	status, stopCarrying := counting("copied", c.Stored.Load), func() {}
	if o.follow {
		stopCarrying = a.keepCarrying(ctx, c, readers)
	} else {
		status = withPercentage(status, c.Progress)
	}
	stopProgress := a.console.Progress(status)
	err = c.Run(ctx, o.follow)
	stopCarrying()
	stopProgress()

	stopped := o.follow && errors.Is(err, context.Canceled)
	if stopped {
		err = nil
	}
	if err := a.reportTransfer(err, "copied", &c.Counts, config.To.Stream); err != nil {
		return err
	}
	err = a.carryReaders(ctx, c, readers, stopped)
	for _, short := range unknown {
		err = errors.Join(err, withCode(exitConflict, fmt.Errorf("the reader %q was not carried over, as the broker has only this short form of its name; "+
			"give it in full with --reader", short)))
	}
	return err
}

// layoutFlags returns those of declare for a stream with the same partitions.
func layoutFlags(stream string, partitions []string) string {
	var keys []string
	numbered := true
	for i, partition := range partitions {
		keys = append(keys, strings.TrimPrefix(partition, stream+"-"))
		numbered = numbered && partition == transport.PartitionName(stream, i)
	}
	switch {
	case slices.Contains(partitions, stream):
		return ""
	case numbered:
		return fmt.Sprintf(" --partitions %d", len(partitions))
	}
	return " --binding-keys " + console.ShellWord(strings.Join(keys, ","))
}
