package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/streams"
)

func (a *app) declareCommand() *cobra.Command {
	var config streams.StreamConfig
	cmd := &cobra.Command{
		Use:   "declare STREAM",
		Short: "Create a stream",
		Long: `Create a stream, or with --partitions or --binding-keys a super stream. It is no
error if the stream exists with the same settings.

Retention removes whole segments and never the newest, so a limit acts only if it
spans a few. GB is 10^9 bytes, and GiB is 2^30.`,
		Example: `  runnel declare events --max-age 7D --max-bytes 5GB --segment-bytes 100MB
  runnel declare orders --max-age 30D --partitions 6 --replicas 3
  runnel declare geo --max-age 30D --binding-keys amer,emea,apac`,
		Args:              arguments("STREAM"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(cmd.Context(), func(client *streams.Client) error {
				err := client.Declare(cmd.Context(), args[0], config)
				if err == nil {
					a.console.Notef("declared %q", args[0])
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.Var(parsed(&config.MaxAge, notation.Age), "max-age", "keep messages for at least `AGE`, in Y, M, w, D, h, m and s")
	flags.Var(parsed(&config.MaxBytes, notation.Size), "max-bytes", "limit the stream, or each partition, to `SIZE`")
	flags.Var(parsed(&config.SegmentBytes, notation.Size), "segment-bytes", "the `SIZE` of each log file (the broker's default is 500MB)")
	flags.IntVar(&config.Partitions, "partitions", 0, "make a super stream of `N` partitions")
	flags.IntVar(&config.Replicas, "replicas", 0, "hold the stream on `N` nodes (default all)")
	flags.StringVar(&config.LeaderLocator, "leader-locator", "", "place the leader by `RULE`: balanced or client-local")
	flags.IntVar(&config.FilterBytes, "filter-bytes", 0, "give each chunk a filter of `N` bytes, from 16 to 255")
	suggest(cmd, "leader-locator", "balanced", "client-local")
	return cmd
}

func (a *app) deleteCommand() *cobra.Command {
	var (
		ifExists, force bool
		catalog         catalogSource
	)
	cmd := &cobra.Command{
		Use:   "delete STREAM",
		Short: "Delete a stream and its messages",
		Long: `Delete a stream and its messages, or a super stream and its partitions, without
asking. The checkpoints of its readers stay until "runnel offsets delete".

One partition of a super stream is refused without --force, because the keys of the
others would then change places. Some partitions can be recognised only with
--management-url: those not named STREAM-KEY, and over AMQP those not numbered.`,
		Example:           `  runnel delete events`,
		Args:              arguments("STREAM"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(cmd.Context(), func(client *streams.Client) error {
				if !force {
					if err := a.refusePartition(cmd, client, catalog, args[0]); err != nil {
						return err
					}
				}
				err := client.Delete(cmd.Context(), args[0])
				switch {
				case err == nil:
					a.console.Notef("deleted %q", args[0])
				case ifExists && isAny(err, superstream.ErrKeysNeeded):
					a.console.Notef("%v", err)
				case ifExists && isAny(err, streams.ErrStreamNotFound):
					a.console.Notef("there is no stream %q", args[0])
				default:
					return err
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if there is no such stream")
	cmd.Flags().BoolVar(&force, "force", false, "delete it even if it is one partition of a super stream")
	catalog = a.catalogFlag(cmd)
	return cmd
}

// refusePartition fails if a stream is known to be a partition.
func (a *app) refusePartition(cmd *cobra.Command, client *streams.Client, source catalogSource, stream string) error {
	catalog, err := a.optionalCatalog(cmd, source)
	if err != nil {
		return err
	}
	var supers []string
	if catalog != nil {
		supers = catalog.SuperStreamsOf(stream)
	}
	if len(supers) == 0 { // the API may be another broker's
		var exchange string
		if supers, exchange, err = superStreamsByName(cmd.Context(), client, stream); err != nil {
			return err
		}
		if len(supers) == 0 && exchange != "" && catalog == nil {
			a.console.Notef("runnel: warning: %q is a partition if the exchange %q is a super stream, which AMQP cannot tell without --management-url",
				stream, exchange)
		}
	}
	if len(supers) == 0 {
		return nil
	}
	return withCode(exitConflict, fmt.Errorf("%q is a partition of the super stream %q, whose keys would change partitions without it; "+
		"delete %[2]q to remove all of it, or add --force", stream, supers[0]))
}

// superStreamsByName asks about each name that stream could be a partition of, as NAME-KEY. It
// also returns an exchange of such a name whose bindings cannot be listed, if there is one.
func superStreamsByName(ctx context.Context, client *streams.Client, stream string) (supers []string, exchange string, err error) {
	for end := strings.LastIndexByte(stream, '-'); end > 0; end = strings.LastIndexByte(stream[:end], '-') {
		var partitions []string
		err := retry.Call(ctx, func() (err error) {
			partitions, err = client.Transport().Partitions(ctx, stream[:end])
			return err
		})
		if isAny(err, streams.ErrUnavailable, context.Canceled) { // any other means that it cannot be known
			return nil, "", fmt.Errorf("find out whether %q is a partition: %w", stream, err)
		}
		if slices.Contains(partitions, stream) {
			supers = append(supers, stream[:end])
		} else if errors.Is(err, superstream.ErrKeysNeeded) {
			exchange = stream[:end]
		}
	}
	return supers, exchange, nil
}
