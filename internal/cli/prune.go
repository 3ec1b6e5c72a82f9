package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

type orphanReport struct {
	SideStream string `json:"side_stream"`
	Kind       string `json:"kind"`
	// Stream and Name are left out if only their shortened forms are known.
	Stream  string `json:"stream,omitempty"`
	Name    string `json:"name,omitempty"`
	Deleted bool   `json:"deleted"`
}

func (a *app) pruneCommand() *cobra.Command {
	var (
		format string
		yes    bool
		source catalogSource
	)
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "List or delete the runnel.* streams whose stream is gone",
		Long: `List the small runnel.* streams that hold the state of named readers, producers and
groups, and whose own stream no longer exists. With --yes, delete them. It needs
the management API, whose user must have configure permission on them for --yes.

The state of a stream that exists is never touched, however long it has lain idle.
Nor are parked messages.`,
		Example: `  export ` + management.URLVariable + `=http://guest:guest@localhost:15672
  runnel prune
  runnel prune --yes`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			catalog, err := source(cmd.Context())
			if err != nil {
				return err
			}
			err = a.withClient(cmd.Context(), func(client *streams.Client) error {
				return a.prune(cmd.Context(), catalog, client.Transport(), format, yes)
			})
			if errors.Is(err, management.ErrDisagree) {
				return withCode(exitConflict, err)
			}
			return withManagementCode(err)
		},
	}
	reportFlag(cmd, &format)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "delete them")
	source = a.catalogFlag(cmd)
	return cmd
}

func (a *app) prune(ctx context.Context, catalog *management.Catalog, t transport.Transport, format string, yes bool) error {
	orphans, kept, err := catalog.Orphans(ctx, t)
	if err == nil { // one disagreement casts doubt on all
		err = wake.ForEach(ctx, len(orphans), func(ctx context.Context, i int) error { return catalog.Confirm(ctx, t, orphans[i]) })
	}
	if err != nil {
		return err
	}
	for _, k := range kept {
		a.console.Notef("keeping %q: %s", k.Queue, k.Why)
	}
	if len(orphans) == 0 {
		a.console.Notef("nothing to prune")
		return nil
	}
	var reports []orphanReport
	rows := newTable("KIND", "STREAM", "NAME", "SIDE STREAM")
	for _, o := range orphans {
		// Deleting many takes time, in which a stream can be created again.
		if yes {
			if err = catalog.Confirm(ctx, t, o); err == nil {
				err = catalog.Delete(ctx, o)
			}
			if err != nil {
				break
			}
		}
		reports = append(reports, orphanReport{SideStream: o.Queue, Kind: o.Kind, Stream: o.Owner.Stream, Name: o.Owner.Name, Deleted: yes})
		rows.add(o.Kind, cmp.Or(o.Owner.Stream, "?"), cmp.Or(o.Owner.Name, "?"), o.Queue)
	}
	if len(reports) > 0 {
		err = cmp.Or(err, show(a, format, rows.String(), reports...))
	}
	if total := count(uint64(len(reports)), "side stream"); yes {
		a.console.Notef("deleted %s", total)
	} else {
		a.console.Notef("add --yes to delete %s", total)
	}
	return err
}
