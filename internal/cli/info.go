package cli

import (
	"context"
	"fmt"

	"github.com/runnel/runnel/internal/cli/exporter"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/streams"
)

type streamReport struct {
	Stream      string         `json:"stream"`
	Transport   string         `json:"transport"`
	SuperStream bool           `json:"super_stream"`
	Partitions  []extentReport `json:"partitions"`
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
	return a.bindings.addTo(a.infoCommand(), a.lagCommand(), a.doctorCommand(),
		exporter.Command(func(ctx context.Context) (*streams.Client, error) { return a.dial(ctx, a.urls()) }))
}

func (a *app) infoCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "info STREAM",
		Short: "Show a stream's offsets and partitions, and the transport in use",
		Long: `Show the first and last offset of a stream or of each partition, and the transport
in use. Offsets have gaps, so there may be fewer messages than offsets. A bundle
takes one offset, so with bundles there are many more.`,
		Example: `  runnel info events
  runnel info orders --format json | jq '.partitions[].last'`,
		Args:              arguments("STREAM"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(cmd.Context(), func(client *streams.Client) error {
				extents, err := client.Extents(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				report := streamReport{Stream: args[0], Transport: client.Transport().Name(), SuperStream: extents[0].Stream != args[0]}
				for _, extent := range extents {
					report.Partitions = append(report.Partitions, reportExtent(extent))
				}
				return show(a, format, report.String(), report)
			})
		},
	}
	reportFlag(cmd, &format)
	return cmd
}

func (r streamReport) String() string {
	facts := newTable("Stream:", r.Stream)
	facts.add("Transport:", r.Transport)
	if !r.SuperStream {
		facts.add("First offset:", r.Partitions[0].First)
		facts.add("Last offset:", r.Partitions[0].Last)
		return facts.String()
	}
	facts.add("Partitions:", len(r.Partitions))
	partitions := newTable("PARTITION", "FIRST", "LAST")
	for _, p := range r.Partitions {
		partitions.add(p.Stream, p.First, p.Last)
	}
	return fmt.Sprintf("%v\n%v", facts, partitions)
}
