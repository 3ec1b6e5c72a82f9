package cli

import (
	"context"
	"fmt"

	"github.com/runnel/runnel/internal/cli/exporter"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/notation"
	"github.com/runnel/runnel/streams"
)

type streamReport struct {
	Stream      string `json:"stream"`
	Transport   string `json:"transport"`
	SuperStream bool   `json:"super_stream"`
	// Retention is set if the management API is given, and all partitions have the same.
	Retention  *retentionReport  `json:"retention,omitempty"`
	Partitions []partitionReport `json:"partitions"`
}

type partitionReport struct {
	extentReport
	Retention *retentionReport `json:"retention,omitempty"`
}

// extentReport has no offsets if the stream is empty.
type extentReport struct {
	Stream string  `json:"stream"`
	First  *uint64 `json:"first"`
	Last   *uint64 `json:"last"`
}

func reportExtent(e streams.Extent) extentReport {
	if e.First == e.Next {
		return extentReport{Stream: e.Stream}
	}
	return extentReport{Stream: e.Stream, First: &e.First, Last: new(e.Next - 1)}
}

func (a *app) inspectingCommands() []*cobra.Command {
	return append(a.bindings.addTo(a.infoCommand(), a.lagCommand(), a.doctorCommand(),
		exporter.Command(func(ctx context.Context) (*streams.Client, error) { return a.dial(ctx, a.urls()) })),
		a.listCommand(), a.pruneCommand())
}

func (a *app) infoCommand() *cobra.Command {
	var (
		format string
		source catalogSource
	)
	cmd := &cobra.Command{
		Use:   "info STREAM",
		Short: "Show a stream's offsets, partitions and retention",
		Long: `Show the first and last offset of a stream or of each partition, and the transport
in use. Offsets have gaps, so there may be fewer messages than offsets. A bundle
takes one offset, so with bundles there are many more.

With --management-url, also show the retention in force.`,
		Example: `  runnel info events
  runnel info orders --format json | jq '.partitions[].last'`,
		Args:              arguments("STREAM"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			catalog, err := a.optionalCatalog(cmd, source)
			if err != nil {
				return err
			}
			if catalog != nil {
				if err := catalog.AddRetention(cmd.Context(), args[0]); err != nil {
					a.console.Notef("runnel: warning: the retention is not known: %v", err)
				}
			}
			return a.withClient(cmd.Context(), func(client *streams.Client) error {
				extents, err := a.informed(client, catalog).Extents(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				report := streamReport{Stream: args[0], Transport: client.Transport().Name(), SuperStream: extents[0].Stream != args[0]}
				for _, extent := range extents {
					report.Partitions = append(report.Partitions, partitionReport{reportExtent(extent), reportRetention(catalog, extent.Stream)})
				}
				report.Retention = sharedRetention(catalog, args[0])
				if catalog != nil && catalog.Partitions(args[0]) == nil {
					a.console.Notef("runnel: warning: the management API lists no stream %q; check that it is the same broker's", args[0])
				}
				return show(a, format, report.String(), report)
			})
		},
	}
	reportFlag(cmd, &format)
	source = a.catalogFlag(cmd)
	return cmd
}

func (r streamReport) String() string {
	facts := newTable("Stream:", r.Stream)
	facts.add("Transport:", r.Transport)
	if r.Retention != nil {
		facts.add("Retention:", r.Retention)
		facts.add("Segment size:", notation.FormatSize(int64(r.Retention.SegmentBytes)))
	}
	if !r.SuperStream {
		facts.add("First offset:", r.Partitions[0].First)
		facts.add("Last offset:", r.Partitions[0].Last)
		return facts.String()
	}
	facts.add("Partitions:", len(r.Partitions))
	columns := 3
	if r.Retention == nil && r.Partitions[0].Retention != nil {
		columns++
	}
	partitions := newTable([]any{"PARTITION", "FIRST", "LAST", "RETENTION"}[:columns]...)
	for _, p := range r.Partitions {
		partitions.add([]any{p.Stream, p.First, p.Last, p.Retention}[:columns]...)
	}
	return fmt.Sprintf("%v\n%v", facts, partitions)
}
